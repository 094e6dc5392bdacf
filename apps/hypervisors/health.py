"""Sets each hypervisor's state, and reports on hypervisors, outages and quarantined images."""

from collections.abc import Iterator
from typing import Any

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from apps.agents.liveness import Liveness
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import snapshot, writing
from apps.findings.actions import changes_in, store_changes
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation
from apps.hypervisors import evidence_store
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.images import states
from apps.hypervisors.models import Attempt, Hypervisor, Image, PenaltySample, SchedulerSettings
from apps.hypervisors.models.hypervisors import NEARLY_FULL
from apps.hypervisors.observations import hypervisors as observations
from apps.hypervisors.scheduler.evidence.assessment import Health, State, health
from apps.hypervisors.scheduler.evidence.images import failures_against, quarantined_until
from apps.hypervisors.scheduler.evidence.operator import CLEARED
from apps.hypervisors.scheduler.evidence.records import Evidence, FleetRecord, Stage
from apps.hypervisors.scheduler.inputs import Job
from apps.hypervisors.scheduler.settings import Settings

SAMPLE_STEP = 0.1
STORED_AT_ONCE = 50


def report_health(fleet: FleetView) -> bool:
    """Judges without the write lock, and takes it for what has changed. Returns whether anything is in doubt."""
    with snapshot():
        now, settings = clocks.listened(), SchedulerSettings.current()
        evidence, in_service = evidence_store.load_tenants(fleet.refresh().records), fleet.snapshot.in_service
        quarantines, doubted = dict(_quarantines(evidence, now, settings)), list(_in_doubt(evidence))
        observed, changed = [*_outage(evidence), *quarantines.values()], []
        for hypervisor in doubted:
            judged = health(evidence, hypervisor.name, in_service, now, settings)
            troubles = list(_troubles(hypervisor, judged))
            observed += troubles[::-1]  # of two of one kind, the last given is kept
            if values := _new_state(hypervisor, judged, troubles, evidence.fleet, now) | _new_score(hypervisor, judged):
                changed.append((hypervisor, values))
    if not states.is_quarantine_current(quarantines):
        with writing():  # judged again, since an operator may just have lifted one
            states.set_quarantined(dict(_quarantines(evidence_store.load_tenants(fleet.records), now, settings)))
    for batch in batches(changed, STORED_AT_ONCE):
        with writing():
            for hypervisor, values in batch:
                _store(hypervisor, values)
    store_changes(changes_in("hypervisors", observed, _how_it_ended))
    return bool(doubted or observed)


def _store(hypervisor: Hypervisor, values: dict[str, Any]) -> None:
    """Unless someone has changed it since it was judged. The next turn judges it again."""
    as_judged = {name: getattr(hypervisor, name) for name in ("cordon", *values)}
    if Hypervisor.objects.filter(pk=hypervisor.pk, **as_judged).update(**values) and "score" in values:
        PenaltySample.objects.create(hypervisor=hypervisor, score=values["score"], penalty=values["penalty"])


def _in_doubt(evidence: Evidence) -> QuerySet[Hypervisor]:
    """All but the plainly healthy, so that a quiet fleet costs little."""
    accused = [name for name, record in evidence.hosts.items() if record.points or record.stage != Stage.CLEAR]
    plainly_healthy = Q(
        state=Hypervisor.State.HEALTHY,
        admitted=True,
        cordon="",
        host__maintenance_since=None,
        problem="",
        score=0,
        disk_free_gb__gte=F("disk_gb") * NEARLY_FULL,
        overdue=False,
        run=F("agent__run"),
        agent__session__gt="",
        agent__revoked_at=None,
        agent__liveness=Liveness.ALIVE,
    )
    doubted = ~plainly_healthy | Q(host__name__in=accused) if evidence.fleet.outage_since is None else Q()
    return Hypervisor.objects.known().filter(doubted).defer("unclaimed")


def _troubles(hypervisor: Hypervisor, judged: Health) -> Iterator[Observation]:
    """The gravest first."""
    agent = hypervisor.agent
    if not hypervisor.admitted:
        if agent.run == hypervisor.run and not agent.revoked_at:
            yield observations.not_admitted(hypervisor)
        return
    if hypervisor.maintenance:
        return
    if agent.revoked_at:
        yield observations.revoked(hypervisor)
    elif agent.liveness != Liveness.ALIVE and hypervisor.instances.kept().exists():
        yield observations.silent(hypervisor)
    elif hypervisor.overdue:
        yield observations.not_reporting(hypervisor)
    if hypervisor.problem:
        yield observations.libvirt_away(hypervisor)
    if judged.stage == Stage.BROKEN:
        yield observations.convicted(hypervisor, judged, _last_error(hypervisor.attempts.canaries()))
    if hypervisor.pool_is_nearly_full:
        yield observations.pool_nearly_full(hypervisor)
    if judged.state == State.DEGRADED:
        yield observations.penalised(hypervisor, judged, judged.points[-1].reason)


def _last_error(attempts: QuerySet[Attempt]) -> str:
    failed = attempts.filter(outcome=Attempt.Outcome.FAILED, blameless=False)
    error = failed.values_list("reason", flat=True).last() or "none was kept"
    return error if error.endswith(".") else f"{error}."


def _new_state(
    hypervisor: Hypervisor, judged: Health, troubles: list[Observation], fleet: FleetRecord, now: float
) -> dict[str, Any]:
    if hypervisor.maintenance:
        state, reason = Hypervisor.State.MAINTENANCE, hypervisor.maintenance
    elif hypervisor.agent.liveness != Liveness.ALIVE:  # with no instances, `agent.silent` is its only finding
        state, reason = Hypervisor.State.BROKEN, "Its agent is silent."
    elif troubles and troubles[0].kind == Kind.HYPERVISOR_BROKEN:
        state, reason = Hypervisor.State.BROKEN, troubles[0].cause
    elif judged.state == State.BROKEN:  # and so is `hypervisor.outage` for this
        error = _last_error(hypervisor.attempts.canaries())
        state, reason = Hypervisor.State.BROKEN, f"Its canaries fail, with no other host to compare: {error}"
    elif fleet.outage_since is not None and hypervisor.name in fleet.failing:
        state, reason = Hypervisor.State.DEGRADED, "Its canaries fail, but so do all others', so it is not blamed."
    elif troubles:
        state, reason = Hypervisor.State.DEGRADED, troubles[0].cause
    elif not hypervisor.takes_orders:
        state, reason = Hypervisor.State.UNKNOWN, "Its agent has stopped or started again, and not reported since."
    elif judged.stage in (Stage.AWAITING_CONTROL, Stage.CONFIRMING):
        state, reason = Hypervisor.State.UNKNOWN, "A canary failed here. More will show whether the fault is its own."
    elif fleet.outage_since is not None:
        state, reason = Hypervisor.State.UNKNOWN, "Canaries fail on every host that was tried."
    else:
        state, reason = Hypervisor.State.HEALTHY, ""
    if state != hypervisor.state:
        return {"state": state, "reason": reason, "state_since": timezone.now(), "state_began": now}
    return {} if reason == hypervisor.reason else {"state": state, "reason": reason}


def _new_score(hypervisor: Hypervisor, judged: Health) -> dict[str, Any]:
    score = round(round(judged.score / SAMPLE_STEP) * SAMPLE_STEP, 1)
    penalty = round(judged.penalty, 1)
    return {} if (score, penalty) == (hypervisor.score, hypervisor.penalty) else {"score": score, "penalty": penalty}


def _outage(evidence: Evidence) -> Iterator[Observation]:
    fleet = evidence.fleet
    if fleet.outage_since is None:
        return
    tried = Hypervisor.objects.in_fleet().filter(host__name__in=fleet.failing, cordon="", host__maintenance_since=None)
    if hosts := [each.name for each in tried]:
        yield observations.outage(hosts, _last_error(Attempt.objects.filter(instance=None, hypervisor__in=tried)))


def _quarantines(evidence: Evidence, now: float, settings: Settings) -> Iterator[tuple[Image, Observation]]:
    for tenant, record in evidence.tenants.items():
        ends = {
            key: quarantined_until(evidence, Job(tenant, key, False, now), now, settings) for key, _ in record.failures
        }
        for image in Image.objects.filter(tenant__name=tenant).select_related("tenant") if any(ends.values()) else ():
            if ends.get(image.evidence_key):
                counted = failures_against(evidence, Job(tenant, image.evidence_key, False, now), now, settings)
                hosts = sorted({failure.host for failure in counted})
                error = _last_error(Attempt.objects.filter(instance__image=image, hypervisor__host__name__in=hosts))
                yield image, observations.quarantined(image, hosts, error)


def _how_it_ended(finding: Finding) -> str:
    if finding.kind == Kind.IMAGE_QUARANTINED:
        return Deliberate("The quarantine ran out or was lifted, or the image was deleted.")
    named = Hypervisor.objects.in_fleet().filter(host__name__in=finding.hosts)
    if not named:
        return Deliberate("The host is no longer a hypervisor.")
    if all(each.maintenance for each in named):
        return Deliberate("It was put in maintenance.")
    if not any(each.is_visible for each in named):
        return Deliberate("The host no longer reports on its guests, which has a finding of its own.")
    record = evidence_store.host_records([finding.host]).get(finding.host)
    if record and record.stage == Stage.BROKEN:
        return Deliberate("The host is now broken.")
    if record and record.notes and record.notes[-1].text == CLEARED and record.trial:
        return Deliberate("An operator cleared the evidence. Test builds will show whether the fault is gone.")
    return ""
