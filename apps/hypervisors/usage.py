"""How full hypervisors are, for people."""

from collections.abc import Sequence
from dataclasses import dataclass

from apps.hypervisors.fleet import as_hosts
from apps.hypervisors.models import Hypervisor, SchedulerSettings


@dataclass(frozen=True)
class Usage:
    used: int
    limit: int  # with overcommit
    physical: int


def measure(hypervisors: Sequence[Hypervisor]) -> None:
    """Sets `usage` on each, by resource, in a fixed number of queries."""
    settings, hosts = SchedulerSettings.current(), as_hosts(hypervisors)
    ratios = {"vcpus": settings.cpu_ratio, "memory_mb": settings.memory_ratio, "disk_gb": settings.disk_ratio}
    for row in hypervisors:
        host, row.usage = hosts[row.pk], {}
        for name, ratio in ratios.items():
            physical, for_guests = getattr(row, name), getattr(host.capacity, name)
            other = physical - for_guests  # other data on the pool, which cannot be overcommitted
            row.usage[name] = Usage(
                other + getattr(host.used, name), other + int(round(for_guests * ratio, 6)), physical
            )
