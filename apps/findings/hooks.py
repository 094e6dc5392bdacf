from apps.core.extensions import Hooks
from apps.findings import timeline

hooks = Hooks(timeline=timeline.strands)
