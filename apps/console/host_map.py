"""The overview's map: a cell for each host or, in a large fleet, each status's share and the first troubled hosts."""

from collections import Counter
from dataclasses import dataclass, field

from django.db.models import Count

from apps.agents.models import Host, HostStatus

MOST_CELLS = 400
MOST_TROUBLED = 42  # of one environment: two rows
_WORST_FIRST = (HostStatus.SILENT, HostStatus.DEGRADED, HostStatus.MAINTENANCE, HostStatus.UNKNOWN, HostStatus.HEALTHY)


@dataclass(frozen=True)
class Share:
    status: str
    count: int
    start: float  # in percent, like the width
    width: float


@dataclass
class Region:
    """One environment."""

    name: str
    count: int
    is_whole: bool  # whether each host has a cell
    cells: list[tuple[str, str]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def shares(self) -> list[Share]:
        shares, start = [], 0.0
        for status in _WORST_FIRST:
            if count := self.counts[status]:
                width = max(1.0, round(100 * count / self.count, 1))  # one silent host in thousands still shows
                shares.append(Share(status, count, start, width))
                start = round(start + width, 1)
        return shares


def host_map(untroubled: HostStatus) -> list[Region]:
    by_environment = Host.objects.in_service().order_by("environment__name").values_list("environment__name")
    sizes = dict(by_environment.annotate(Count("pk")))
    is_whole = sum(sizes.values()) <= MOST_CELLS
    regions = {name: Region(name, count, is_whole) for name, count in sizes.items()}
    hosts = Host.objects.in_service().with_status().order_by()
    shown = hosts if is_whole else hosts.exclude(status__in=(HostStatus.HEALTHY, HostStatus.UNKNOWN))
    for environment, name, status in shown.values_list("environment__name", "name", "status"):
        if region := regions.get(environment):  # unless its first host has come just now
            region.cells.append((name, status))
            region.counts[status] += 1
    for region in regions.values():
        region.cells.sort()
        if not is_whole:
            region.counts[untroubled] = max(0, region.count - len(region.cells))
            region.cells = sorted(region.cells, key=lambda cell: _WORST_FIRST.index(cell[1]))[:MOST_TROUBLED]
    return list(regions.values())
