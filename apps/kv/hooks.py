from apps.core.extensions import Hooks
from apps.kv import timeline
from apps.kv.key_calls import KeyCalls
from apps.kv.session_calls import SessionCalls

hooks = Hooks(consul_sections=[KeyCalls, SessionCalls], timeline=timeline.strands)
