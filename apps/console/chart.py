"""The shapes of the overview's chart: findings opened in each of the last 24 hours."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count
from django.db.models.functions import TruncHour

from apps.findings.kinds import Severity
from apps.findings.models import FindingEvent

HOURS = 24
LEFT, STEP, BASELINE, HEIGHT = 28, 12, 84, 76


@dataclass(frozen=True)
class Bar:
    x: int
    y: float
    height: float
    severity: str
    title: str


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    ticks: list[tuple[int, str]]
    top: int
    total: int


def last_day(now: datetime) -> Chart:
    this_hour = now.replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=back) for back in reversed(range(HOURS))]
    opened = FindingEvent.objects.filter(kind=FindingEvent.Kind.OPENED, at__gte=hours[0]).order_by()
    tallies = opened.annotate(hour=TruncHour("at")).values_list("hour", "finding__severity").annotate(Count("id"))
    counts = {(hour, severity): count for hour, severity, count in tallies}
    top = max(1, *(sum(counts.get((hour, severity), 0) for severity in Severity.values) for hour in hours))
    bars = []
    for position, hour in enumerate(hours):
        y = float(BASELINE)
        for severity in Severity.values:
            if count := counts.get((hour, severity)):
                height = round(max(1.5, HEIGHT * count / top), 1)
                y = round(y - height, 1)
                bars.append(Bar(LEFT + position * STEP, y, height, severity, f"{hour:%H:%M} UTC: {count} {severity}"))
    ticks = [(LEFT + i * STEP + 5, f"{hour:%H:%M}") for i, hour in enumerate(hours) if i % 6 == 4]
    return Chart(bars, ticks, top, sum(counts.values()))
