"""The shapes of a chart that counts rows in each of the last 24 hours, stacked by kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, QuerySet, Value

HOURS = 24
LEFT, STEP, BASELINE, HEIGHT = 28, 12, 84, 76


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


def last_day(rows: QuerySet, time_field: str, kind_field: str, kinds: Sequence[str], now: datetime) -> Chart:
    this_hour = now.replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=back) for back in reversed(range(HOURS))]
    tallies = [_tally(rows, time_field, kind_field, hour, position) for position, hour in enumerate(hours)]
    counts = {(hours[position], kind): count for position, kind, count in tallies[0].union(*tallies[1:], all=True)}
    top = max(1, *(sum(counts.get((hour, kind), 0) for kind in kinds) for hour in hours))
    bars = []
    for position, hour in enumerate(hours):
        y = float(BASELINE)
        for kind in kinds:
            if count := counts.get((hour, kind)):
                height = round(max(1.5, HEIGHT * count / top), 1)
                y = round(y - height, 1)
                bars.append(Bar(LEFT + position * STEP, y, height, kind, f"{hour:%H:%M} UTC: {count:,} {kind}"))
    ticks = [(LEFT + i * STEP + 5, f"{hour:%H:%M}") for i, hour in enumerate(hours) if i % 6 == 4]
    return Chart(bars, ticks, kinds, top, sum(counts.values()))


def _tally(rows: QuerySet, time_field: str, kind_field: str, hour: datetime, position: int) -> QuerySet:
    """An hour is a range of an index. Working out each row's hour instead takes ten times as long."""
    within = rows.filter(**{f"{time_field}__gte": hour, f"{time_field}__lt": hour + timedelta(hours=1)}).order_by()
    return within.annotate(position=Value(position)).values_list("position", kind_field).annotate(count=Count("*"))
