"""Which guests are this install's, and how those of a retired host return to it. All of it runs within `writing`."""

from collections.abc import Collection
from uuid import UUID

from django.db.models import Q, QuerySet
from msgspec.structs import replace

from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.changes import touch
from apps.hypervisors import orders
from apps.hypervisors.models import Attempt, Hypervisor, Instance
from trimtab_agent.shared import guests


def recognise(
    hypervisor: Hypervisor, report: guests.HypervisorReport, install: str
) -> tuple[dict[UUID, guests.Guest], tuple[UUID, ...]]:
    """The guests as this install counts them, and those that the agent is to mark as its own."""
    # An agent that does not know this install goes by the host's name alone, which another install may use too.
    goes_by_name = report.install != install
    in_doubt = {guest.id for guest in report.guests if guest.adoptable or (guest.ours and goes_by_name)}
    known = set(_made_on(hypervisor, in_doubt).values_list("pk", flat=True)) if in_doubt else set()
    others = in_doubt - known
    listed = {guest.id: replace(guest, ours=False) if guest.id in others else guest for guest in report.guests}
    return listed, tuple(sorted(known))


def retired_holders(hypervisor: Hypervisor) -> list[Hypervisor]:
    """The retired hypervisors that this one was before, and whose instances' guests it reports."""
    return list(Hypervisor.objects.filter(pk__in=_returning(hypervisor).values("hypervisor")))


def take_back(hypervisor: Hypervisor, retired: Hypervisor) -> None:
    unclaimed = {guest.id: guest for guest in hypervisor.unclaimed_guests()}
    for attempt in _returning(hypervisor).filter(hypervisor=retired).select_related("instance__tenant"):
        guest, instance = unclaimed.pop(attempt.pk), attempt.instance
        assert instance is not None
        attempt.hypervisor, attempt.claims = hypervisor, True
        attempt.power, attempt.boot_failure = guest.power, guest.boot_failure
        attempt.why_off = guest.why_off or attempt.why_off
        attempt.save(update_fields=["hypervisor", "claims", "power", "why_off", "boot_failure"])
        instance.hypervisor = hypervisor
        instance.save(update_fields=["hypervisor"])
        instance.note_leases(guest)
        if instance.goal == Instance.Goal.RUNNING and not guest.has_run:  # the retirement cancelled its first start
            orders.give(hypervisor.pk, attempt.pk, guests.START)
        audit.record(SYSTEM, "instance.return", instance, host=hypervisor.name, retired_host=retired.name)
    hypervisor.set_unclaimed(unclaimed.values())
    hypervisor.save(update_fields=["unclaimed"])
    touch(hypervisor.topic)


def _returning(hypervisor: Hypervisor) -> QuerySet[Attempt]:
    offered = [guest.id for guest in hypervisor.unclaimed_guests() if guest.ours or guest.adoptable]
    if not offered or not hypervisor.admitted or hypervisor.host.retired_at:
        return Attempt.objects.none()
    winners = _made_on(hypervisor, offered).filter(outcome=Attempt.Outcome.BUILT).exclude(hypervisor=hypervisor)
    return winners.filter(instance__goal__in=[Instance.Goal.RUNNING, Instance.Goal.STOPPED]).defer("decision")


def _made_on(hypervisor: Hypervisor, guest_ids: Collection[UUID]) -> QuerySet[Attempt]:
    """A guest's ID is no secret, so it is not enough to take one from a retired host, and none leaves a live one."""
    is_alike = Q(hypervisor__host__name__iexact=hypervisor.name) | Q(
        hypervisor__agent__machine=hypervisor.agent.machine
    )
    is_predecessor = is_alike & Q(hypervisor__host__retired_at__isnull=False)
    return Attempt.objects.filter(Q(hypervisor=hypervisor) | is_predecessor, pk__in=guest_ids)
