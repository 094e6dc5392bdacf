"""The shapes of a chart that counts rows in each of the last 24 hours, stacked by kind."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Count, QuerySet
from django.db.models.functions import TruncHour

from apps.core.hours import last_hours

LEFT, STEP, BASELINE, HEIGHT = 28, 12, 84, 76
LEAST_HEIGHT = 3.0  # so that a few failures show among thousands of runs
Counts = Iterable[tuple[datetime, str, int]]  # an hour, a kind, and how many


@dataclass(frozen=True)
class Bar:
    x: int
    y: float
    height: float
    kind: str
    title: str


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    ticks: list[tuple[int, str]]
    kinds: Sequence[str]
    top: int
    total: int

    @property
    def top_label(self) -> str:
        """The axis has room for four characters."""
        return str(self.top) if self.top < 1000 else f"{self.top / 1000:.{int(self.top < 9950)}f}k"


def count_by_hour(rows: QuerySet, time_field: str, kind_field: str, now: datetime) -> Counts:
    recent = rows.filter(**{f"{time_field}__gte": last_hours(now)[0]}).order_by()
    return recent.values_list(TruncHour(time_field, tzinfo=UTC), kind_field).annotate(Count("pk"))


def day_chart(counted: Counts, kinds: Sequence[str], now: datetime) -> Chart:
    hours = last_hours(now)
    counts = {(hour, kind): count for hour, kind, count in counted if hour in hours}
    top = max(1, *(sum(counts.get((hour, kind), 0) for kind in kinds) for hour in hours))
    bars = []
    for position, hour in enumerate(hours):
        y = float(BASELINE)
        stack = {kind: count for kind in kinds if (count := counts.get((hour, kind)))}
        for (kind, count), height in zip(stack.items(), _heights(list(stack.values()), top), strict=True):
            y = round(y - height, 1)
            bars.append(Bar(LEFT + position * STEP, y, height, kind, f"{hour:%H:%M} UTC: {count:,} {kind}"))
    ticks = [(LEFT + i * STEP + 5, f"{hour:%H:%M}") for i, hour in enumerate(hours) if i % 6 == 4]
    return Chart(bars, ticks, kinds, top, sum(counts.values()))


def _heights(counts: list[int], top: int) -> list[float]:
    """What the thin parts of a stack gain, its tallest gives up, so that the whole stays to scale."""
    heights = [max(LEAST_HEIGHT, HEIGHT * count / top) for count in counts]
    if heights:
        gained, tallest = sum(heights) - HEIGHT * sum(counts) / top, counts.index(max(counts))
        heights[tallest] = max(LEAST_HEIGHT, heights[tallest] - gained)
    return [round(height, 1) for height in heights]
