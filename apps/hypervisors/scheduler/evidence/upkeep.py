"""Steps that every handler of a host's record shares."""

from apps.hypervisors.scheduler.evidence.points import drop_faded_points, penalty
from apps.hypervisors.scheduler.evidence.records import REMEMBERED, Changes, Draft, HostRecord, Note, Stage, Trial
from apps.hypervisors.scheduler.settings import Settings

LONGEST_REASON = 200
_NOTES_KEPT = 10


def note(record: HostRecord, now: float, text: str, reason: str = "") -> None:
    text = f"{text}: {reason[:LONGEST_REASON]}" if reason else text
    record.notes = (*record.notes, Note(now, text))[-_NOTES_KEPT:]


def enter(record: HostRecord, stage: Stage, now: float, next_probe: float | None = None) -> None:
    record.stage, record.next_probe = stage, next_probe
    record.stage_since = 0.0 if stage == Stage.CLEAR else now
    record.accuser = None
    record.probes_failed = record.probes_passed = 0


def probe_by(record: HostRecord, when: float) -> None:
    record.next_probe = when if record.next_probe is None else min(record.next_probe, when)


def finish(draft: Draft, now: float, settings: Settings) -> Changes:
    for record in draft.hosts.values():
        if record != HostRecord():
            _tidy(record, now, settings)
    return draft.changes()


def _tidy(record: HostRecord, now: float, settings: Settings) -> None:
    drop_faded_points(record, now, settings)
    # A mark outlasts its effect, so that the next failure earns a longer one.
    record.marks = tuple(mark for mark in record.marks if now < mark.until + settings.mark_time_max)
    record.stalls = tuple(stall for stall in record.stalls if now < stall.until)[-REMEMBERED:]
    record.excused = tuple(each for each in record.excused if now < each[1])[-REMEMBERED:]
    if record.last_trial is not None and now >= record.last_trial + settings.excused_canary_interval:
        record.last_trial = None
    if record.canary_started is None:
        record.canary_is_control = False
        record.last_canary = record.last_canary if record.excused else None
    if record.stage != Stage.CLEAR or record.canary_started is not None:
        return
    if penalty(record, now, settings):
        probe_by(record, now + settings.degraded_probe_interval)
        record.trial = record.trial or Trial(now + settings.degraded_probe_interval)
    elif not (record.points or record.marks or record.probation):
        record.notes = tuple(each for each in record.notes if now < each.at + settings.half_life)
