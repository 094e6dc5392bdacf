"""Sends the canaries that the evidence policy asks for, and tells it how they ended."""

from django.db.models import QuerySet
from django.utils import timezone

from apps.core import clocks
from apps.core.changes import snapshot, writing
from apps.hypervisors import evidence_store, orders
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.models import Attempt, SchedulerSettings
from apps.hypervisors.scheduler.evidence import canaries
from apps.hypervisors.scheduler.evidence.records import Changes
from trimtab_agent.shared import guests


def send_canaries(fleet: FleetView) -> None:
    with snapshot():
        now, settings = clocks.listened(), SchedulerSettings.current()
        _, changes = canaries.start_canaries(fleet.refresh().evidence(), fleet.snapshot.in_service, now, settings)
        is_due = changes != Changes() or _started_by(now - settings.canary_timeout).exists()
    if is_due:
        _send(fleet)


def _started_by(listened: float) -> QuerySet[Attempt]:
    return Attempt.objects.canaries().filter(outcome=Attempt.Outcome.BUILDING, started__lte=listened)


@writing()
def _send(fleet: FleetView) -> None:
    fleet.refresh()
    now, settings = clocks.listened(), SchedulerSettings.current()
    late = list(_started_by(now - settings.canary_timeout))
    for overdue in late:
        if not _call_off_if_void(overdue):
            overdue.end(Attempt.Outcome.FAILED, f"No result in {settings.canary_timeout:g} s.")
        orders.withdraw(overdue.hypervisor_id, overdue.pk)
    evidence = evidence_store.load() if late else fleet.evidence()
    hosts, changes = canaries.start_canaries(evidence, fleet.snapshot.in_service, now, settings)
    evidence_store.store(changes)
    for name in hosts:
        canary = Attempt.objects.create(hypervisor_id=fleet.keys[name], started=now, started_at=timezone.now())
        orders.give(canary.hypervisor_id, canary.pk, guests.CANARY)


def _call_off_if_void(canary: Attempt) -> bool:
    """While the server was away, no image could be fetched and no result delivered."""
    if not canary.spans_a_break():
        return False
    canary.end(Attempt.Outcome.CANCELLED, "The server was away.")
    times = canary.started, clocks.listened()
    evidence_store.store(canaries.call_off(evidence_store.load(), canary.hypervisor.name, *times))
    return True


def canary_ended(canary: Attempt, error: str) -> None:
    if error and _call_off_if_void(canary):
        return
    canary.end(Attempt.Outcome.FAILED if error else Attempt.Outcome.BUILT, error)
    changes = canaries.canary_ended(
        evidence_store.load(),
        canary.hypervisor.name,
        canary.started,
        clocks.listened(),
        SchedulerSettings.current(),
        passed=not error,
        reason=error,
    )
    evidence_store.store(changes)
