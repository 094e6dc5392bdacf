"""Compares a hypervisor's guests with its claims: mends what is safe to mend, and reports the rest."""

from collections.abc import Iterator
from functools import partial
from uuid import UUID

from apps.agents.models import HOST_TOPIC
from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.batches import batches
from apps.core.changes import following, writing
from apps.findings.actions import report
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation
from apps.hypervisors import attempts, orders, ownership
from apps.hypervisors.instance_status import Sighting, Status, Trouble, judge
from apps.hypervisors.models import Attempt, Console, Hypervisor, Instance, Order
from apps.hypervisors.observations import instances as observations
from trimtab_agent.shared import guests

Outcome, State = Attempt.Outcome, Instance.State


def follow_hosts() -> None:
    """A report reconciles its own hypervisor. This is for those that fall silent, or are revoked or retired."""
    with following("instances", HOST_TOPIC) as changed:
        keys = set(Hypervisor.objects.values_list("pk", flat=True)).intersection(changed) if changed else ()
        for (key,) in batches(sorted(keys), 1):
            with writing():
                reconcile(Hypervisor.objects.get(pk=key))


@writing()
def reconcile(hypervisor: Hypervisor) -> None:
    retired = ownership.retired_holders(hypervisor)
    for each in retired:
        _reconcile_own(each)  # its retirement may not have been followed yet
        ownership.take_back(hypervisor, each)
    for each in (hypervisor, *retired):
        _reconcile_own(each)


def _reconcile_own(hypervisor: Hypervisor) -> None:
    ordered = {order.guest: order for order in hypervisor.orders.all()}
    for claim in _claims(hypervisor):
        _mend(hypervisor, claim, ordered.get(claim.pk))
    if hypervisor.host.retired_at:
        hypervisor.orders.all().delete()
    claims, ordered = _claims(hypervisor), {order.guest: order for order in hypervisor.orders.all()}
    observed = [*_settle_instances(hypervisor, claims, ordered), *_settle_strays(hypervisor, claims, ordered)]
    # An order cures nothing until it has been carried out.
    awaited = {str(claim.instance) for claim in claims if claim.outcome == Outcome.BUILT and claim.pk in ordered}
    ended = partial(_how_it_ended, hypervisor)
    report(f"guests/{hypervisor.pk}", observed, ended, undecided=lambda finding: finding.subject in awaited)


def _claims(hypervisor: Hypervisor) -> list[Attempt]:
    return list(hypervisor.attempts.claiming().select_related("instance__tenant").defer("decision"))


def _mend(hypervisor: Hypervisor, claim: Attempt, order: Order | None) -> None:
    """Every claim has an instance that wants it, or an order that will end it."""
    assert claim.instance is not None
    if claim.outcome == Outcome.BUILDING and not (hypervisor.agent_is_alive and hypervisor.admitted):
        attempts.abandon(claim, "Its agent stopped reporting.", blameless=True)
    elif claim.outcome == Outcome.BUILDING and order is None:
        orders.give(hypervisor.pk, claim.pk, guests.BUILD)
    elif order is None and (claim.outcome != Outcome.BUILT or claim.instance.goal == Instance.Goal.DELETED):
        orders.give(hypervisor.pk, claim.pk, guests.DELETE if claim.outcome == Outcome.BUILT else guests.DISCARD)
        audit.record(SYSTEM, "claim.free", claim.instance, host=hypervisor.name, why="nothing needed it")
    if hypervisor.host.retired_at:
        attempts.release(claim)
        audit.record(SYSTEM, "claim.free", claim.instance, host=hypervisor.name, why="its host is retired")


def _settle_instances(
    hypervisor: Hypervisor, claims: list[Attempt], ordered: dict[UUID, Order]
) -> Iterator[Observation]:
    winners = {claim.instance_id: claim for claim in claims if claim.outcome == Outcome.BUILT}
    for instance in hypervisor.instances.kept().exclude(state=State.BUILDING).select_related("tenant"):
        winner = winners.get(instance.pk)
        if winner is None and instance.goal == Instance.Goal.DELETED:
            bury(instance)
            continue
        status = _status_of(hypervisor, instance, winner, ordered)
        state, reason = status.state, status.reason
        if winner and not hypervisor.is_visible:  # its finding stays: not being able to look cures nothing
            state = state if state == State.DELETING else State.UNKNOWN
            blind = "cannot read libvirt" if hypervisor.problem and hypervisor.agent_is_alive else "is not reporting"
            reason = f"Its hypervisor {hypervisor} {blind}. It was last known as {status.state}."
        if (state, reason) != (instance.state, instance.reason):
            instance.become(state, reason)
        if status.trouble:
            yield observations.troubled(hypervisor, instance, status, winner)


def _status_of(
    hypervisor: Hypervisor, instance: Instance, winner: Attempt | None, ordered: dict[UUID, Order]
) -> Status:
    if winner is None:
        return Status(State.LOST, instance.remains, Trouble.HOST_RETIRED)
    wish, error = (order.wish, order.error) if (order := ordered.get(winner.pk)) else ("", "")
    return judge(Sighting(instance.goal, winner.power, winner.why_off, wish, error, winner.boot_failure))


def bury(instance: Instance) -> None:
    Console.objects.filter(instance=instance).delete()
    instance.become(State.DELETED, instance.remains, user_data="", leases=None)


def _settle_strays(hypervisor: Hypervisor, claims: list[Attempt], ordered: dict[UUID, Order]) -> Iterator[Observation]:
    if hypervisor.host.retired_at or not hypervisor.admitted:
        return
    for claim in claims:
        if claim.outcome != Outcome.BUILT and (order := ordered.get(claim.pk)) and order.error:
            yield observations.leftover(hypervisor, claim, order.error)
    for guest in (each for each in hypervisor.unclaimed_guests() if each.ours):
        order = ordered.get(guest.id)
        if not guest.has_run and order is None:
            orders.give(hypervisor.pk, guest.id, guests.DISCARD)
        elif guest.has_run or (order and order.error):
            yield observations.stray(hypervisor, guest, order.error if order else "")


def _how_it_ended(hypervisor: Hypervisor, finding: Finding) -> str:
    if hypervisor.host.retired_at and finding.host:
        return Deliberate("Its host was retired.")
    if not hypervisor.admitted:
        return "Its host is no longer a hypervisor, so Trimtab cannot see the guest."
    tenant, _, name = finding.subject.partition("/")
    # A retired host's instance may have gone to the host that it rejoined as.
    instances = Instance.objects.all() if hypervisor.host.retired_at else hypervisor.instances.all()
    instance = instances.filter(tenant__name=tenant, name=name).first()
    if instance is None:
        return Deliberate("The guest is gone.")
    if instance.state == State.RUNNING:
        return ""
    if instance.state == State.DELETED:
        return Deliberate(f"The instance was deleted. {instance.reason}".strip())
    how = f"The instance is now {instance.state}."
    has_another_finding = instance.state in (State.LOST, State.UNBOOTABLE)
    return Deliberate(how) if has_another_finding or instance.state == instance.goal else how
