from apps.core.extensions import Hooks
from apps.kv import timeline
from apps.kv.session_calls import SessionCalls

hooks = Hooks(consul_sections=[SessionCalls], timeline=timeline.strands)
