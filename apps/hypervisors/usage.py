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
        used = hosts[row.pk].used
        row.usage = {
            name: Usage(getattr(used, name), int(round(getattr(row, name) * ratio, 6)), getattr(row, name))
            for name, ratio in ratios.items()
        }
