from apps.core.extensions import Hooks, LargeBody

hooks = Hooks(
    large_bodies=[LargeBody("POST /api/v1/images/")],  # its limit depends on the caller
    tenant_holdings=lambda tenant: {
        "image": tenant.images.count(),
        "instance": tenant.instances.exclude(state="deleted").count(),
    },
)
