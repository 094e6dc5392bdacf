"""What a tenant's instances take, against what it may have."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Count, Sum

from apps.access.models import Tenant
from apps.core.errors import Conflict
from apps.hypervisors.models import Instance

_WORDS = {"instances": "instances", "vcpus": "vCPUs", "memory_mb": "MiB of memory", "disk_gb": "GiB of disk"}


@dataclass(frozen=True)
class Allowance:
    what: str
    used: int
    limit: int | None


def allowances(tenant: Tenant) -> dict[str, Allowance]:
    return allowances_of_each([tenant])[tenant.pk]


def allowances_of_each(tenants: Sequence[Tenant]) -> dict[int, dict[str, Allowance]]:
    """An instance counts from its request until it is deleted, unless it has failed."""
    holding = Instance.objects.kept().filter(tenant__in=tenants).exclude(state=Instance.State.FAILED)
    sizes = [Sum(name) for name in ("vcpus", "memory_mb", "disk_gb")]
    sums = holding.order_by().values_list("tenant").annotate(Count("pk"), *sizes)
    used = {key: dict(zip(_WORDS, figures, strict=True)) for key, *figures in sums}
    return {
        tenant.pk: {
            name: Allowance(what, used.get(tenant.pk, {}).get(name, 0), getattr(tenant, f"max_{name}"))
            for name, what in _WORDS.items()
        }
        for tenant in tenants
    }


def require_room(instance: Instance) -> None:
    tenant = instance.tenant
    if (tenant.max_instances, tenant.max_vcpus, tenant.max_memory_mb, tenant.max_disk_gb) == (None,) * 4:
        return
    for name, allowance in allowances(tenant).items():
        asked = getattr(instance, name, 1)
        if allowance.limit is not None and allowance.used + asked > allowance.limit:
            raise Conflict(
                f"The quota of {tenant} is {allowance.limit:,} {allowance.what}. "
                f"It uses {allowance.used:,}, and this asks for {asked:,} more."
            )
