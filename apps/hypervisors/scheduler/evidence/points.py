"""A host's score: how many of Trimtab's own builds have failed there, and how recently."""

from msgspec.structs import replace

from apps.hypervisors.scheduler.evidence.records import REMEMBERED, HostRecord, Point, Stage
from apps.hypervisors.scheduler.settings import Settings

_NEGLIGIBLE = 0.05


def weight_now(point: Point, now: float, settings: Settings) -> float:
    return point.weight * 0.5 ** (max(now - point.at, 0.0) / settings.half_life)


def score(record: HostRecord, now: float, settings: Settings) -> float:
    return sum((weight_now(point, now, settings) for point in record.points), 0.0)


def penalty(record: HostRecord, now: float, settings: Settings) -> float:
    """From 0 to 1."""
    if record.stage == Stage.BROKEN:
        return 1.0
    if len(record.points) < settings.degraded_score:  # no point weighs more than 1
        return 0.0
    total = score(record, now, settings)
    return min(total / settings.full_penalty_score, 1.0) if total >= settings.degraded_score else 0.0


def add_point(record: HostRecord, point: Point) -> None:
    record.points = (*record.points, point)[-REMEMBERED:]


def limit_score(record: HostRecord, most: float, now: float, settings: Settings) -> None:
    forgive(record, max(score(record, now, settings) - most, 0.0), now, settings)


def forgive(record: HostRecord, amount: float, now: float, settings: Settings) -> None:
    """A fixed amount, not a share: a share would forgive the most where the evidence is strongest."""
    if total := score(record, now, settings):
        left = max(1 - amount / total, 0.0)
        record.points = tuple(replace(point, weight=point.weight * left) for point in record.points)


def drop_faded_points(record: HostRecord, now: float, settings: Settings) -> None:
    record.points = tuple(point for point in record.points if weight_now(point, now, settings) >= _NEGLIGIBLE)
