"""Asks the scheduler about an instance: to place it, or as a dry run."""

from dataclasses import dataclass

import msgspec
from django.core.exceptions import ValidationError
from django.utils import timezone
from msgspec.structs import replace

from apps.core import clocks, sight
from apps.core.changes import snapshot, writing
from apps.core.models import Restore
from apps.hypervisors import attempts, evidence_store, explanations
from apps.hypervisors.fleet import FleetView, link
from apps.hypervisors.models import Attempt, Hypervisor, Instance, SchedulerSettings
from apps.hypervisors.scheduler.decision import Decision, HostAnswer
from apps.hypervisors.scheduler.dispatch import Build, Refuse, Step, Wait, next_step
from apps.hypervisors.scheduler.evidence import builds
from apps.hypervisors.scheduler.evidence.assessment import advise
from apps.hypervisors.scheduler.evidence.records import Evidence
from apps.hypervisors.scheduler.inputs import Group, GroupRule, Job, Request
from apps.hypervisors.scheduler.placement import why_not
from trimtab_agent.shared.text import quoted


def schedule_pending(fleet: FleetView) -> bool:
    """Returns whether any instance still waits."""
    with snapshot():
        fleet.refresh()  # so that little is left to load under the lock
    pending = Instance.objects.filter(state=Instance.State.PENDING).select_related("tenant", "image")
    for instance in pending.order_by("created", "created_at"):
        if not (instance.reason and _waits_as_before(instance, fleet)):
            # The decision is made under the write lock, so what it saw is what the claim is made against.
            with writing():
                if current := pending.filter(pk=instance.pk).first():
                    _place(current, fleet.refresh())
    return pending.exists()


@snapshot()
def _waits_as_before(instance: Instance, fleet: FleetView) -> bool:
    job = attempts.job_of(instance)
    step = _decide(instance, fleet.refresh(), fleet.evidence(job), job, clocks.listened())
    return isinstance(step, Wait) and explanations.reason(step, job) == instance.reason


def _place(instance: Instance, fleet: FleetView) -> None:
    job, now = attempts.job_of(instance), clocks.listened()
    evidence = fleet.evidence(job)
    step = _decide(instance, fleet, evidence, job, now)
    if isinstance(step, Build):
        attempts.claim(instance, fleet.keys[step.host], step.decision)
        evidence_store.store(builds.build_started(evidence, job, now))
    elif isinstance(step, Refuse):
        reason = explanations.reason(step, job)
        refusal = {"at": timezone.now().timestamp(), "reason": reason, "decision": msgspec.to_builtins(step.decision)}
        instance.become(Instance.State.FAILED, reason, refusal=refusal, user_data="")
    elif (reason := explanations.reason(step, job)) != instance.reason:
        instance.become(Instance.State.PENDING, reason)


def _decide(instance: Instance, fleet: FleetView, evidence: Evidence, job: Job, now: float) -> Step:
    """For launches and dry runs alike."""
    if held := Restore.why_held():
        return Wait(held)
    return next_step(fleet.snapshot, evidence, job, _request(instance), now, SchedulerSettings.current())


def _request(instance: Instance) -> Request:
    named = {GroupRule.AFFINITY: instance.affinity, GroupRule.ANTI_AFFINITY: instance.anti_affinity}
    return Request(
        instance.size,
        environment=instance.environment or None,
        labels=instance.labels,
        groups=tuple(_group(instance, rule, name) for rule, name in named.items() if name),
        link=link(instance.network, instance.bridge) if instance.network or instance.bridge else None,
    )


def _group(instance: Instance, rule: GroupRule, name: str) -> Group:
    """A member counts from its claim until it is gone. An attempt that lost will never run, so it does not."""
    live = Attempt.objects.claiming().filter(outcome__in=[Attempt.Outcome.BUILDING, Attempt.Outcome.BUILT])
    members = live.filter(instance__tenant=instance.tenant, **{f"instance__{rule}": name}).order_by()
    return Group(name, rule, frozenset(members.values_list("hypervisor__host__name", flat=True)))


@dataclass(frozen=True)
class DryRun:
    outcome: str  # build, wait, refuse, exists or unknown
    host: str | None
    reason: str
    decision: Decision | None
    why_not: HostAnswer | None


@snapshot()
def dry_run(instance: Instance, host: str = "") -> DryRun:
    """Where a draft would go now, and how `host` fares."""
    if Instance.objects.filter(pk=instance.pk).exists():
        return DryRun("exists", None, f"This request has already made {instance}, so it makes nothing.", None, None)
    fleet, job, request = FleetView().refresh(), attempts.job_of(instance), _request(instance)
    if host and host not in fleet.keys:
        raise ValidationError({"host": f"{quoted(host)} is not a hypervisor."})
    evidence, now, settings = fleet.evidence(job), clocks.listened(), SchedulerSettings.current()
    step = _decide(instance, fleet, evidence, job, now)
    if isinstance(step, Wait) or step.request is None:
        request = replace(request, advice=advise(evidence, job, fleet.snapshot.in_service, now, settings))
    else:
        request = step.request
    answer = DryRun(
        outcome=type(step).__name__.lower(),
        host=step.host if isinstance(step, Build) else None,
        reason=explanations.reason(step, job) + (_warning(fleet.keys[step.host]) if isinstance(step, Build) else ""),
        decision=None if isinstance(step, Wait) else step.decision,
        why_not=why_not(fleet.snapshot, request, settings, host) if host else None,
    )
    if why := sight.why_blind():
        reason = f"Trimtab cannot tell. {why} By what it last knew: {answer.reason}"
        return DryRun("unknown", None, reason, answer.decision, answer.why_not)
    return answer


def _warning(key: int) -> str:
    """The best host that fits can still be a bad one."""
    chosen = Hypervisor.objects.get(pk=key)
    if chosen.state == Hypervisor.State.HEALTHY:
        return ""
    return f" But {chosen.name} is {chosen.state}, so the build may fail. {chosen.reason}".rstrip()
