from apps.core.extensions import Hooks
from apps.core.timeline import actions

hooks = Hooks(timeline=actions.strands)
