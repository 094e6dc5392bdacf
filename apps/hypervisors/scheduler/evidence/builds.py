"""What tenants' builds prove. They can have a host tested and steer an image off it, but never move its score."""

from msgspec.structs import replace

from apps.hypervisors.scheduler.evidence import outage
from apps.hypervisors.scheduler.evidence.images import is_known_good
from apps.hypervisors.scheduler.evidence.records import (
    REMEMBERED,
    Changes,
    Draft,
    Evidence,
    HostRecord,
    Mark,
    Stage,
    Stall,
    Trial,
)
from apps.hypervisors.scheduler.evidence.upkeep import enter, finish, note, probe_by
from apps.hypervisors.scheduler.inputs import Failure, Job
from apps.hypervisors.scheduler.settings import Settings


def build_started(evidence: Evidence, job: Job, now: float) -> Changes:
    if job.failures or is_known_good(evidence, job):
        return Changes()
    draft = Draft(evidence)
    draft.tenant(job.tenant).last_started = now
    return draft.changes()


def build_stalled(evidence: Evidence, job: Job, host: str, started: float, now: float, settings: Settings) -> Changes:
    """Once, when a build has run for `build_stall`. A host that hangs would otherwise take work until a timeout."""
    draft = Draft(evidence)
    record = draft.host(host)
    _hold_and_test(record, job, "is slow", now, settings)
    _mark(record, job, started, now, settings, at_least=started + settings.build_timeout - now)
    record.stalls = (*record.stalls, Stall(job.image, started, now + settings.build_timeout - settings.build_stall))
    return finish(draft, now, settings)


def build_failed(evidence: Evidence, job: Job, failure: Failure, now: float, settings: Settings) -> Changes:
    """Also for a build that has run for `build_timeout`."""
    draft = Draft(evidence)
    _end_stall(draft, job, failure.host, failure.started)
    if failure.blameless or evidence.fleet.excuses(failure):
        return draft.changes()
    record = draft.host(failure.host)
    _hold_and_test(record, job, "failed", now, settings)
    _mark(record, job, failure.started, now, settings)
    # Once the host has failed a canary, its failures say nothing about the image.
    if not is_known_good(evidence, job) and record.stage in (Stage.CLEAR, Stage.TESTING):
        tenant = draft.tenant(job.tenant)
        recent = [each for each in tenant.failures if now < each[1].ended + settings.quarantine_window]
        tenant.failures = (*recent, (job.image, replace(failure, reason="")))[-REMEMBERED:]
    return finish(draft, now, settings)


def build_succeeded(evidence: Evidence, job: Job, host: str, started: float, now: float, settings: Settings) -> Changes:
    draft = Draft(evidence)
    _end_stall(draft, job, host, started)
    outage.count_success(draft, host, started, now, settings)
    if host in evidence.hosts:
        _credit(draft.host(host), job, started, now)
    draft.booted(job.image, host)
    if job.tenant in evidence.tenants:
        tenant = draft.tenant(job.tenant)
        tenant.failures = tuple(each for each in tenant.failures if each[0] != job.image)
    return finish(draft, now, settings)


def boot_failed(evidence: Evidence, job: Job, host: str) -> Changes:
    """Takes back what its build was taken to prove. The host did its part, so nothing counts against it."""
    draft = Draft(evidence)
    record = draft.image(job.image)
    record.booted_on = tuple(each for each in record.booted_on if each != host)
    return draft.changes()


def _end_stall(draft: Draft, job: Job, host: str, started: float) -> None:
    record = draft.host(host)
    record.stalls = tuple(stall for stall in record.stalls if (stall.image, stall.started) != (job.image, started))


def _hold_and_test(record: HostRecord, job: Job, what: str, now: float, settings: Settings) -> None:
    record.probation = True
    if record.trial is None:
        rested = now if record.last_trial is None else record.last_trial + settings.excused_canary_interval
        record.trial = Trial(max(now, rested), job.link)
    if record.stage != Stage.CLEAR:
        return
    note(record, now, f"A build of {job.image} for {job.tenant} {what}")  # its error may not be the host's
    if any(name == job.tenant and now < until for name, until in record.excused):
        last = record.last_canary
        probe_by(record, now if last is None else max(now, last + settings.excused_canary_interval))
    else:
        enter(record, Stage.TESTING, now, next_probe=now)
        record.accuser = job.tenant


def _mark(record: HostRecord, job: Job, started: float, now: float, settings: Settings, at_least: float = 0) -> None:
    length: float = settings.mark_time
    tenant: str | None = job.tenant
    if old := next((mark for mark in record.marks if mark.image == job.image), None):
        tenant = tenant if old.tenant == tenant else None
        # Builds that were in flight together are one lesson, not several.
        length = (old.until - old.since) * (settings.mark_growth if started >= old.since else 1)
    marks = [mark for mark in record.marks if mark is not old]
    marks.append(Mark(job.image, tenant, now, now + min(max(length, at_least), settings.mark_time_max)))
    record.marks = tuple(sorted(marks, key=lambda mark: mark.until)[-REMEMBERED:])


def _credit(record: HostRecord, job: Job, started: float, now: float) -> None:
    record.marks = tuple(mark for mark in record.marks if mark.image != job.image)
    if record.stage == Stage.AWAITING_CONTROL and started >= record.stage_since:
        enter(record, Stage.CLEAR, now)  # the host works, so the fault may be the canary's own
    if record.stage == Stage.CLEAR:
        record.probation = False
