"""An attempt from its claim to its end. All of it runs within `writing`."""

import msgspec
from django.utils import timezone

from apps.core import clocks
from apps.core.changes import touch
from apps.hypervisors import evidence_store, orders
from apps.hypervisors.fleet import link
from apps.hypervisors.models import Attempt, Instance, SchedulerSettings
from apps.hypervisors.models.hypervisors import HYPERVISOR_TOPIC
from apps.hypervisors.scheduler.decision import Decision
from apps.hypervisors.scheduler.evidence import builds
from apps.hypervisors.scheduler.inputs import Failure, Job
from trimtab_agent.shared import guests

PENDING_TOPIC = "pending-instances"
Outcome = Attempt.Outcome


def job_of(instance: Instance) -> Job:
    assert instance.image is not None
    failed = Attempt.objects.filter(instance=instance.pk, outcome=Outcome.FAILED)
    failures, claiming = tuple(map(_failure, failed)), any(each.claims for each in failed)
    image = instance.image
    return Job(
        instance.tenant.name,
        image.evidence_key,
        image.is_published,
        instance.created,
        failures,
        claiming,
        link(instance.network, instance.bridge) if instance.network or instance.bridge else None,
    )


def _failure(attempt: Attempt) -> Failure:
    assert attempt.ended is not None
    return Failure(attempt.hypervisor.name, attempt.started, attempt.ended, attempt.reason, attempt.blameless)


def claim(instance: Instance, hypervisor_id: int, decision: Decision) -> None:
    attempt = Attempt.objects.create(
        instance=instance,
        hypervisor_id=hypervisor_id,
        decision=msgspec.to_builtins(decision),
        started_at=timezone.now(),
        claims=True,
    )
    touch(f"{HYPERVISOR_TOPIC}{hypervisor_id}")
    orders.give(hypervisor_id, attempt.pk, guests.BUILD)
    instance.become(Instance.State.BUILDING, hypervisor_id=hypervisor_id)


def release(attempt: Attempt) -> None:
    attempt.claims = False
    attempt.save(update_fields=["claims"])
    touch(f"{HYPERVISOR_TOPIC}{attempt.hypervisor_id}")


def win(attempt: Attempt) -> None:
    """The one place that lets a guest run. From here on the instance is never built again, come what may."""
    instance = _instance_of(attempt)
    job, now = job_of(instance), clocks.listened()
    attempt.end(Outcome.BUILT)
    touch(attempt.hypervisor.topic)
    orders.give(attempt.hypervisor_id, attempt.pk, guests.START)
    instance.become(Instance.State.STARTING, user_data="")
    host, started, settings = attempt.hypervisor.name, attempt.started, SchedulerSettings.current()
    evidence_store.store(builds.build_succeeded(evidence_store.load(job), job, host, started, now, settings))


def fail(attempt: Attempt, reason: str, *, blameless: bool = False) -> None:
    """Sends the instance back to the scheduler. The claim stays until it is released."""
    instance = _instance_of(attempt)
    job = job_of(instance)
    attempt.blameless = blameless
    attempt.end(Outcome.FAILED, reason)
    touch(attempt.hypervisor.topic)
    instance.become(Instance.State.PENDING, f"The build on {attempt.hypervisor} failed: {reason}", hypervisor=None)
    failure, settings = _failure(attempt), SchedulerSettings.current()
    evidence_store.store(builds.build_failed(evidence_store.load(job), job, failure, failure.ended, settings))
    touch(PENDING_TOPIC)


def abandon(attempt: Attempt, reason: str, *, blameless: bool = False) -> None:
    """For a build with no result. If it does finish, its guest is paused, and the order to discard it is waiting."""
    fail(attempt, reason, blameless=blameless)
    orders.give(attempt.hypervisor_id, attempt.pk, guests.DISCARD)


def cancel(attempt: Attempt, reason: str) -> None:
    attempt.end(Outcome.CANCELLED, reason)
    touch(attempt.hypervisor.topic)
    orders.give(attempt.hypervisor_id, attempt.pk, guests.DISCARD)


def note_stall(attempt: Attempt) -> None:
    attempt.stalled = True
    attempt.save(update_fields=["stalled"])
    job, times = job_of(_instance_of(attempt)), (attempt.started, clocks.listened())
    evidence, settings = evidence_store.load(job), SchedulerSettings.current()
    evidence_store.store(builds.build_stalled(evidence, job, attempt.hypervisor.name, *times, settings))


def note_failed_boot(attempt: Attempt) -> None:
    """Unless another guest runs well from the image there: then the fault is this one's own."""
    instance = _instance_of(attempt)
    alike = attempt.hypervisor.attempts.claiming().filter(instance__image=instance.image_id)
    if instance.image_id and not alike.filter(power=guests.RUNNING, boot_failure="").exclude(pk=attempt.pk).exists():
        job = job_of(instance)
        evidence_store.store(builds.boot_failed(evidence_store.load(job), job, attempt.hypervisor.name))


def _instance_of(attempt: Attempt) -> Instance:
    assert attempt.instance is not None
    return attempt.instance
