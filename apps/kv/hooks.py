from apps.core.extensions import Hooks, LargeBody
from apps.kv import timeline
from apps.kv.key_calls import KeyCalls
from apps.kv.session_calls import SessionCalls
from trimtab_agent.shared.kv import MAX_VALUE_BYTES

# The form can hold a file, and a text whose line ends the browser has doubled.
_FORM = LargeBody(r"POST /keys/(new|[^/]+/edit)/", limit=4 * MAX_VALUE_BYTES)

hooks = Hooks(large_bodies=[_FORM], consul_sections=[KeyCalls, SessionCalls], timeline=timeline.strands)
