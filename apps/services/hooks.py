from apps.core.extensions import Hooks
from apps.services import timeline
from apps.services.external.live import CatalogWrites
from apps.services.external.takeover import join_refusal
from apps.services.external.views import host_cards

hooks = Hooks(
    timeline=timeline.strands, consul_sections=[CatalogWrites], host_cards=host_cards, join_refusal=join_refusal
)
