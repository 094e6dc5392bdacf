from apps.core.extensions import Hooks, LargeBody
from apps.hypervisors import dns, timeline
from apps.hypervisors.live import LiveGuests
from apps.hypervisors.views import tenants

hooks = Hooks(
    large_bodies=[LargeBody("POST /api/v1/images/")],  # its limit depends on the caller
    agent_section=LiveGuests,
    timeline=timeline.strands,
    tenant_holdings=lambda tenant: {
        "image": tenant.images.count(),
        "instance": tenant.instances.exclude(state="deleted").count(),
    },
    catalog_slices=dns.SLICES,
    tenant_use=tenants.use_of,
)
