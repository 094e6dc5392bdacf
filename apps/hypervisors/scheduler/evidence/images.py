"""Limits on images that have never booted. They come from a tenant's own record, so they bind nobody else."""

from apps.hypervisors.scheduler.evidence.points import penalty
from apps.hypervisors.scheduler.evidence.records import Evidence, HostRecord, Stage
from apps.hypervisors.scheduler.inputs import Failure, Job
from apps.hypervisors.scheduler.settings import Settings


def is_known_good(evidence: Evidence, job: Job) -> bool:
    return job.published or bool(evidence.booted_on(job.image))


def failures_against(evidence: Evidence, job: Job, now: float, settings: Settings) -> list[Failure]:
    """Those that count towards the quarantine of the job's image."""
    return [each for image, each in _own_failures(evidence, job, now, settings) if image == job.image]


def quarantined_until(evidence: Evidence, job: Job, now: float, settings: Settings) -> float | None:
    ends = sorted(each.ended for each in failures_against(evidence, job, now, settings))
    if len(ends) < settings.quarantine_failures:
        return None
    return ends[-settings.quarantine_failures] + settings.quarantine_window


def throttled_until(evidence: Evidence, job: Job, now: float, settings: Settings) -> float | None:
    """For the tenant that dodges quarantine with a fresh image each time."""
    if len(_own_failures(evidence, job, now, settings)) < settings.throttle_failures:
        return None
    last = evidence.tenants[job.tenant].last_started
    return last + settings.throttle_interval if last is not None and now < last + settings.throttle_interval else None


def _own_failures(evidence: Evidence, job: Job, now: float, settings: Settings) -> list[tuple[str, Failure]]:
    """The recent ones that neither a host nor an outage can account for."""
    if job.tenant not in evidence.tenants or is_known_good(evidence, job):
        return []
    return [
        (image, failure)
        for image, failure in evidence.tenants[job.tenant].failures
        if now < failure.ended + settings.quarantine_window
        and evidence.stage(failure.host) in (Stage.CLEAR, Stage.TESTING)
        and not penalty(evidence.hosts.get(failure.host) or HostRecord(), now, settings)
        and not evidence.fleet.excuses(failure)
    ]
