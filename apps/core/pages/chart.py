"""The shapes of a chart that counts rows in each of the last 24 hours, stacked by kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, QuerySet
from django.db.models.functions import TruncHour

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


def last_day(rows: QuerySet, time_field: str, kind_field: str, kinds: Sequence[str], now: datetime) -> Chart:
    this_hour = now.replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=back) for back in reversed(range(HOURS))]
    recent = rows.filter(**{f"{time_field}__gte": hours[0]}).order_by()
    tallies = recent.annotate(hour=TruncHour(time_field)).values_list("hour", kind_field).annotate(Count("pk"))
    counts = {(hour, kind): count for hour, kind, count in tallies}
    top = max(1, *(sum(counts.get((hour, kind), 0) for kind in kinds) for hour in hours))
    bars = []
    for position, hour in enumerate(hours):
        y = float(BASELINE)
        for kind in kinds:
            if count := counts.get((hour, kind)):
                height = round(max(1.5, HEIGHT * count / top), 1)
                y = round(y - height, 1)
                bars.append(Bar(LEFT + position * STEP, y, height, kind, f"{hour:%H:%M} UTC: {count} {kind}"))
    ticks = [(LEFT + i * STEP + 5, f"{hour:%H:%M}") for i, hour in enumerate(hours) if i % 6 == 4]
    return Chart(bars, ticks, kinds, top, sum(counts.values()))
