from apps.core.extensions import Hooks, LargeBody
from apps.hypervisors import timeline

hooks = Hooks(
    large_bodies=[LargeBody("POST /api/v1/images/")],  # its limit depends on the caller
    timeline=timeline.strands,
    tenant_holdings=lambda tenant: {
        "image": tenant.images.count(),
        "instance": tenant.instances.exclude(state="deleted").count(),
    },
)
