"""What to do next about a request: build it on some host, wait, or give up."""

from msgspec import Struct
from msgspec.structs import replace

from apps.hypervisors.scheduler.decision import Decision
from apps.hypervisors.scheduler.evidence.assessment import advise
from apps.hypervisors.scheduler.evidence.images import is_known_good, quarantined_until, throttled_until
from apps.hypervisors.scheduler.evidence.records import Evidence, FleetRecord
from apps.hypervisors.scheduler.inputs import Failure, Job, Request
from apps.hypervisors.scheduler.placement import place
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.scheduler.snapshot import Snapshot


class Build(Struct, frozen=True, tag=True):
    host: str
    decision: Decision
    request: Request  # as it was placed, with its advice: for `why_not`


class Wait(Struct, frozen=True, tag=True):
    """Ask again in a second or two."""

    reason: str


class Refuse(Struct, frozen=True, tag=True):
    reason: str
    decision: Decision | None = None  # this and the next only if it got as far as placement
    request: Request | None = None
    retry_at: float | None = None


Step = Build | Wait | Refuse

_OUTAGE = "Builds are failing on every hypervisor that was tried."


def next_step(
    snapshot: Snapshot, evidence: Evidence, job: Job, request: Request, now: float, settings: Settings
) -> Step:
    """Changes nothing, so it is also the dry run."""
    patience_ends = job.created + settings.patience
    patient = now < patience_ends
    if stop := _check_fleet(evidence.fleet, job, patience_ends, now, settings):
        return stop
    # An attempt that an outage cost is given back, though not for ever.
    failures = [each for each in job.failures if each.started >= patience_ends or not evidence.fleet.excuses(each)]
    awaits_verdict = patient and any(evidence.is_under_test(each.host) for each in failures)
    counted = [each for each in failures if each.started >= patience_ends or not each.blameless]
    if stop := _check_image(evidence, job, now, settings) or _check_attempts(counted, awaits_verdict, now, settings):
        return stop

    advice = advise(evidence, job, snapshot.in_service, now, settings)
    request = replace(request, advice=advice, tried=frozenset(each.host for each in failures))
    decision = place(snapshot, request, settings)
    if decision.winner is None and failures:
        if awaits_verdict:
            return Wait("No other host fits, and the one that failed is being tested.")
        # In a small fleet a second try on the same host beats none, unless the image itself is in doubt.
        shunned = () if is_known_good(evidence, job) else counted
        request = replace(request, tried=frozenset(each.host for each in shunned))
        decision = place(snapshot, request, settings)
    if decision.winner is None:
        since = job.failures[-1].ended if job.failures else job.created
        if now < since + settings.silent_host_wait:
            if job.awaits_teardown:
                return Wait("No other host fits, and the last attempt has not been cleared away yet.")
            if _a_silent_host_fits(snapshot, request, settings):
                return Wait("The only hosts that fit are not reporting.")
        return Refuse("No host fits.", decision, request)
    if patient and evidence.is_under_test(decision.winner.host):
        return Wait("Every host that fits is being tested or is broken.")
    return Build(decision.winner.host, decision, request)


def _a_silent_host_fits(snapshot: Snapshot, request: Request, settings: Settings) -> bool:
    """Its agent may just be starting again."""
    silent = Snapshot(replace(snapshot.hosts[row], alive=True) for row in snapshot.silent.nonzero()[0])
    return place(silent, request, settings).winner is not None


def _check_fleet(fleet: FleetRecord, job: Job, patience_ends: float, now: float, settings: Settings) -> Step | None:
    if now >= patience_ends:
        # It gets one try even now, in case only the canaries are broken.
        had_its_try = any(each.started >= patience_ends for each in job.failures)
        return Refuse(_OUTAGE) if fleet.outage_since is not None and had_its_try else None
    if fleet.outage_since is not None:
        return Wait(_OUTAGE)
    if fleet.last_outage and now < fleet.last_outage[1] + settings.control_interval:
        # Or the whole queue would land on the first host to pass.
        return Wait("An outage has just ended, and its hosts are being tested.")
    return None


def _check_image(evidence: Evidence, job: Job, now: float, settings: Settings) -> Refuse | None:
    if until := quarantined_until(evidence, job, now, settings):
        return Refuse("This image has never booted, and keeps failing on hosts that work.", retry_at=until)
    if not job.failures and (until := throttled_until(evidence, job, now, settings)):
        return Refuse("Too many of this tenant's new images have failed to boot.", retry_at=until)
    return None


def _check_attempts(failures: list[Failure], awaits_verdict: bool, now: float, settings: Settings) -> Step | None:
    left = settings.max_attempts - len(failures)
    if not failures or left > 1:
        return None
    if awaits_verdict:
        return Wait("The hosts that failed are being tested, in case this is an outage.")
    if left <= 0:
        return Refuse(f"Every attempt failed, the last on {failures[-1].host}.")
    if now < failures[-1].ended + settings.last_attempt_delay:
        return Wait("Pausing before the last attempt.")
    return None
