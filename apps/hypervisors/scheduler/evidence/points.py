"""A host's score: how many independent witnesses speak against it, and how recently."""

from collections import defaultdict

from msgspec.structs import replace

from apps.hypervisors.scheduler.evidence.records import REMEMBERED, HostRecord, Point, Stage
from apps.hypervisors.scheduler.settings import Settings

_NEGLIGIBLE = 0.05


def weight_now(point: Point, now: float, settings: Settings) -> float:
    return point.weight * 0.5 ** (max(now - point.at, 0.0) / settings.half_life)


def score(record: HostRecord, now: float, settings: Settings) -> float:
    """One tenant counts for 1 however many images it brings, and one image for 1 however many tenants use it."""
    canaries = 0.0
    by_tenant: defaultdict[str, float] = defaultdict(float)
    by_image: defaultdict[str, float] = defaultdict(float)
    for point in record.points:
        weight = weight_now(point, now, settings)
        if point.tenant is None or point.image is None:
            canaries += weight
        else:
            by_tenant[point.tenant] += weight
            by_image[point.image] += weight
    return canaries + min(sum(min(total, 1.0) for total in totals.values()) for totals in (by_tenant, by_image))


def penalty(record: HostRecord, now: float, settings: Settings) -> float:
    """From 0 to 1."""
    if record.stage == Stage.BROKEN:
        return 1.0
    if len(record.points) < settings.degraded_score:  # no point weighs more than 1
        return 0.0
    total = score(record, now, settings)
    return min(total / settings.full_penalty_score, 1.0) if total >= settings.degraded_score else 0.0


def add_point(record: HostRecord, point: Point) -> None:
    points = [*record.points, point]
    if len(points) > REMEMBERED:
        # The most frequent witness loses its oldest, so that a noisy tenant cannot push out the others.
        witnesses = [each.tenant for each in points]
        del points[witnesses.index(max(witnesses, key=witnesses.count))]
    record.points = tuple(points)


def scale_points(record: HostRecord, factor: float) -> None:
    record.points = tuple(replace(point, weight=point.weight * factor) for point in record.points)


def forgive(record: HostRecord, amount: float, now: float, settings: Settings) -> None:
    """A fixed amount, not a share: a share would forgive the most where the evidence is strongest."""
    if total := sum(weight_now(point, now, settings) for point in record.points):
        scale_points(record, max(1 - amount / total, 0.0))


def drop_faded_points(record: HostRecord, now: float, settings: Settings) -> None:
    record.points = tuple(point for point in record.points if weight_now(point, now, settings) >= _NEGLIGIBLE)
