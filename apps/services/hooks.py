from apps.core.extensions import Hooks
from apps.services import timeline

hooks = Hooks(timeline=timeline.strands)
