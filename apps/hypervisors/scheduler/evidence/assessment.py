"""What the evidence amounts to: advice for a placement, and a host's health for people."""

from collections.abc import Collection
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from apps.hypervisors.scheduler.evidence.points import penalty, score, weight_now
from apps.hypervisors.scheduler.evidence.records import Evidence, HostRecord, Mark, Note, Point, Stage
from apps.hypervisors.scheduler.inputs import Advice, Job
from apps.hypervisors.scheduler.settings import Settings


class State(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    BROKEN = "broken"


class Health(Struct, frozen=True):
    state: State
    stage: Stage
    ejected: bool
    score: float
    penalty: float  # 0 to 1, before `penalty_weight`
    next_probe: float | None
    probing: bool
    on_trial: bool
    points: tuple[Point, ...]  # with their weights as of now
    marks: tuple[Mark, ...]
    notes: tuple[Note, ...]


def advise(evidence: Evidence, job: Job, in_service: Collection[str], now: float, settings: Settings) -> Advice:
    held, probation, marked, penalties, repeats = set(), set(), set(), {}, {}
    for name, record in evidence.hosts.items():
        if record.stage != Stage.CLEAR or (record.trial and record.trial.failed):
            held.add(name)
        if amount := penalty(record, now, settings):
            penalties[name] = amount
        if record.probation or amount:
            probation.add(name)
        for mark in record.marks:
            if mark.image == job.image and now < mark.until and mark.tenant in (None, job.tenant):
                marked.add(name)
        if record.stalls and (count := _repeat_stalls(record, job, now)):
            repeats[name] = count
    ejected = _ejected(evidence, in_service, settings) if held else frozenset()
    # The last attempt goes where this image is known to boot. Were all to, those hosts would fill first.
    is_last = len(job.failures) >= max(settings.max_attempts - 1, 1)
    proven = frozenset(evidence.booted_on(job.image)).difference(penalties) if is_last else frozenset()
    return Advice(
        ejected, frozenset(held - ejected), frozenset(probation), frozenset(marked), proven, penalties, repeats
    )


def health(evidence: Evidence, host: str, in_service: Collection[str], now: float, settings: Settings) -> Health:
    """Pass a later `now` to see how the penalty will fade if nothing more happens."""
    record = evidence.hosts.get(host) or HostRecord()
    amount = penalty(record, now, settings)
    # A lone host can have no control, and so is never convicted. But its outage must not read as healthy.
    down_alone = evidence.fleet.outage_since is not None and len(in_service) == 1 and host in in_service
    broken = record.stage == Stage.BROKEN
    awaits_control = record.stage == Stage.AWAITING_CONTROL and down_alone
    return Health(
        state=State.BROKEN if broken or down_alone else State.DEGRADED if amount else State.HEALTHY,
        stage=record.stage,
        ejected=broken and host in _ejected(evidence, in_service, settings),
        score=score(record, now, settings),
        penalty=amount,
        next_probe=evidence.fleet.next_control if awaits_control else record.next_probe,
        probing=record.canary_started is not None,
        on_trial=record.stage == Stage.CLEAR and record.trial is not None and now >= record.trial.due,
        points=tuple(replace(point, weight=weight_now(point, now, settings)) for point in record.points),
        marks=tuple(mark for mark in record.marks if now < mark.until),
        notes=record.notes,
    )


def _repeat_stalls(record: HostRecord, job: Job, now: float) -> int:
    """To other images, one image is one witness: however often it hangs on a host, the fault may be its own."""
    images = [stall.image for stall in record.stalls if now < stall.until and stall.image != job.image]
    return len(images) - len(set(images))


def _ejected(evidence: Evidence, in_service: Collection[str], settings: Settings) -> frozenset[str]:
    """The longest broken, up to the cap. The rest stay as a last resort, in case the verdicts are what is wrong."""
    broken = sorted(
        (record.stage_since, name)
        for name, record in evidence.hosts.items()
        if record.stage == Stage.BROKEN and name in in_service
    )
    return frozenset(name for _, name in broken[: int(len(in_service) * settings.ejection_share)])
