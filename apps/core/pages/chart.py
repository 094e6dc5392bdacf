"""The shapes of a chart that counts rows in each of the last 24 hours, stacked by kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Count, F, QuerySet, Value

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


def last_day(
    rows: QuerySet, time_field: str, kind_field: str, kinds: Sequence[str], now: datetime, usual: str = ""
) -> Chart:
    """Rows of the `usual` kind are what the others leave of the total. Counting is twice as fast as grouping."""
    this_hour = now.replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=back) for back in reversed(range(HOURS))]
    counts = _counts(rows.exclude(**{kind_field: usual}) if usual else rows, time_field, F(kind_field), hours)
    if usual:
        for (hour, _), total in _counts(rows, time_field, Value(usual), hours).items():
            counts[hour, usual] = max(total - sum(counts.get((hour, kind), 0) for kind in kinds), 0)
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


def _counts(rows: QuerySet, time_field: str, kind: F | Value, hours: list[datetime]) -> dict[tuple[datetime, str], int]:
    """An hour is a range of an index. Working out each row's hour instead takes ten times as long.

    The ORM writes one hour's query, whose last two parameters are its bounds. It would be slow to write all.
    """
    within = rows.filter(**{f"{time_field}__gte": hours[0]}).filter(**{f"{time_field}__lt": hours[1]}).order_by()
    tally = within.annotate(bar=kind).values_list("bar").annotate(count=Count("*"))
    try:
        sql, parameters = tally.query.sql_with_params()
    except EmptyResultSet:
        return {}
    bounds = [connection.ops.adapt_datetimefield_value(each) for each in (*hours, hours[-1] + timedelta(hours=1))]
    with connection.cursor() as cursor:
        cursor.execute(
            " UNION ALL ".join(f"SELECT {position}, * FROM ({sql}) AS tally" for position in range(len(hours))),
            [each for hour in pairwise(bounds) for each in (*parameters[:-2], *hour)],
        )
        return {(hours[position], each): count for position, each, count in cursor.fetchall()}
