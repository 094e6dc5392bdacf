"""What the list of tenants shows beside each quota."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Sum
from django.utils.safestring import SafeString

from apps.access.models import Tenant
from apps.core.pages.cells import Cell
from apps.hypervisors import quotas
from apps.hypervisors.charts import gauge
from apps.hypervisors.models import Image
from apps.hypervisors.models.images import GIB


@dataclass(frozen=True)
class _Quota(Cell):
    """In CSV it is the quota alone, so that a spreadsheet has a number."""

    with_use: Cell

    def html(self) -> SafeString:
        return self.with_use.html()


def use_of(tenants: Sequence[Tenant]) -> dict[tuple[int, str], Cell]:
    """By tenant and quota, in a fixed number of queries."""
    cells = {
        (key, f"max_{name}"): _against(each.used, each.limit)
        for key, allowances in quotas.allowances_of_each(tenants).items()
        for name, each in allowances.items()
    }
    images = Image.objects.within_quota().filter(tenant__in=tenants)
    sizes = dict(images.order_by().values_list("tenant").annotate(Sum("size")))
    for tenant in tenants:
        tenths = -(-10 * sizes.get(tenant.pk, 0) // GIB)  # rounded up, so that a small image does not read as none
        cells[tenant.pk, "max_image_gb"] = _against(tenths / 10 if tenths % 10 else tenths // 10, tenant.max_image_gb)
    return cells


def _against(used: float, limit: int | None) -> Cell:
    return _Quota("no limit", Cell(f"{used:,}, no limit")) if limit is None else _Quota(str(limit), gauge(used, limit))
