"""Takes in what a hypervisor's agent reports."""

from uuid import UUID

import msgspec
from django.utils import timezone
from msgspec.structs import replace

from apps.agents.models import Agent
from apps.core import clocks
from apps.core.changes import touch, writing
from apps.hypervisors import attempts, canaries, evidence_store, orders, ownership, trials
from apps.hypervisors.anti_entropy import reconcile
from apps.hypervisors.models import Attempt, Console, Hypervisor, Install, Order
from apps.hypervisors.scheduler.evidence import operator
from trimtab_agent.shared import guests
from trimtab_agent.shared.text import storable

NOT_ADMITTED = "This host's join token did not allow a hypervisor. An admin can allow it, from its finding."
_UNTRUSTED = guests.Leases(problem="Its host's new agent is not allowed as a hypervisor yet, so it is not believed.")
_PLAIN_REASONS = (guests.SHUT_DOWN, guests.CRASHED, guests.DESTROYED)


@writing()
def take_in(agent: Agent, report: guests.HypervisorReport) -> guests.HypervisorReply:
    hypervisor, install = _speaking_for(agent), str(Install.current())
    counted, recognised = ownership.recognise(hypervisor, report, install)
    if (agent.run, report.seq) > (hypervisor.run, hypervisor.seq):
        before = _as_scheduled(hypervisor)
        hypervisor.run, hypervisor.seq = agent.run, report.seq
        hypervisor.reported_at, hypervisor.reported = timezone.now(), clocks.listened()
        hypervisor.driver, hypervisor.problem, hypervisor.overdue = report.driver, report.problem, False
        listed = None if report.problem else counted
        for result in report.results if hypervisor.admitted else ():
            _take_result(hypervisor, result, listed)
        if listed is not None:
            _take_inventory(hypervisor, report, listed)
        hypervisor.save()
        if _as_scheduled(hypervisor) != before:
            touch(hypervisor.topic)
        reconcile(hypervisor)
    return guests.HypervisorReply("" if hypervisor.admitted else NOT_ADMITTED, install, recognised)


def _speaking_for(agent: Agent) -> Hypervisor:
    hypervisor = Hypervisor.objects.filter(pk=agent.host_id).select_related("host__environment", "agent").first()
    if hypervisor is None or hypervisor.agent_id != agent.pk:
        # An agent that has taken the host over is trusted with guests only on its own join token.
        hypervisor = hypervisor or Hypervisor(host_id=agent.host_id)
        hypervisor.agent = Agent.objects.get(pk=agent.pk)
        hypervisor.admitted = bool(hypervisor.agent.join_token and hypervisor.agent.join_token.hypervisor)
        hypervisor.run, hypervisor.seq = 0, -1
        hypervisor.save()
        touch(hypervisor.topic, hypervisor.orders_topic)
        evidence_store.store(operator.host_joined(hypervisor.name))
    return hypervisor


def _as_scheduled(row: Hypervisor) -> tuple[object, ...]:
    capacity = row.vcpus, row.memory_mb, row.disk_gb, row.other_data_gb
    return row.run, row.problem, row.overdue, capacity, row.networks, row.bridges, row.unclaimed_guests()


def _take_result(hypervisor: Hypervisor, result: guests.Result, listed: dict[UUID, guests.Guest] | None) -> None:
    """Results repeat, and come late. Only the one that answers the present order counts."""
    order = hypervisor.orders.filter(guest=result.guest, step=result.step, not_before=None).first()
    if order is None:
        return
    if listed is None and not result.error:
        return  # it comes again with a list of guests that reflects it
    if result.error and _is_worth_repeating(order, listed):
        orders.postpone(order, result.error)
        return
    orders.withdraw(hypervisor.pk, order.guest)
    attempt = hypervisor.attempts.filter(pk=order.guest).first()
    if attempt is None:  # a stray, or its tenant has been deleted since
        touch(hypervisor.topic)
        return
    if attempt.test_spec and order.wish in (guests.BUILD, guests.CANARY):
        trials.end_test_build(attempt, result.error, no_room=result.no_room)
    elif order.wish == guests.CANARY:
        canaries.canary_ended(attempt, result.error)
    elif order.wish == guests.BUILD and not result.error:
        attempts.win(attempt)
    elif order.wish == guests.BUILD and listed is None:
        attempts.abandon(attempt, result.error)  # with libvirt away, the agent cannot be sure that nothing is left
    elif order.wish == guests.BUILD:
        attempts.fail(attempt, result.error, blameless=_is_excused(attempt, result))
        attempts.release(attempt)
    elif order.wish in (guests.DISCARD, guests.DELETE):
        attempts.release(attempt)


def _is_excused(attempt: Attempt, result: guests.Result) -> bool:
    if attempt.spans_a_break():
        return True
    # Once, a lack of room is a race in the accounts. A host that keeps saying so would swallow every build.
    builds = Attempt.objects.filter(hypervisor=attempt.hypervisor_id).exclude(instance=None).exclude(ended_at=None)
    return (
        result.no_room
        and builds.order_by("ended", "ended_at").values_list("outcome", flat=True).last() != Attempt.Outcome.FAILED
    )


def _is_worth_repeating(order: Order, listed: dict[UUID, guests.Guest] | None) -> bool:
    if order.wish in (guests.BUILD, guests.CANARY):
        return False
    if listed is None or order.wish == guests.DELETE:
        return True
    guest = listed.get(order.guest)
    if order.wish == guests.DISCARD:
        return guest is None or (guest.ours and not guest.has_run)  # one that has run is a stray from now on
    return guest is not None and (order.wish != guests.REBOOT or guest.power == guests.RUNNING)


def _take_inventory(hypervisor: Hypervisor, report: guests.HypervisorReport, listed: dict[UUID, guests.Guest]) -> None:
    for name, value in msgspec.structs.asdict(report.capacity).items():
        setattr(hypervisor, name, value)
    hypervisor.pool, hypervisor.networks, hypervisor.bridges = report.pool, [*report.networks], [*report.bridges]
    unclaimed = dict(listed)
    for attempt in hypervisor.attempts.claiming().select_related("instance").defer("decision"):
        guest = unclaimed.pop(attempt.pk, None)
        if attempt.instance and attempt.outcome == Attempt.Outcome.BUILT:
            attempt.instance.note_leases(guest if hypervisor.admitted else guest and replace(guest, leases=_UNTRUSTED))
        power, why_off, boot_failure = (guest.power, guest.why_off, guest.boot_failure) if guest else ("", "", "")
        if boot_failure != attempt.boot_failure:
            attempt.boot_failure = boot_failure
            attempt.save(update_fields=["boot_failure"])
            if boot_failure:
                attempts.note_failed_boot(attempt)
        # libvirtd forgets why a guest is off when it starts again.
        if power != attempt.power or (why_off in _PLAIN_REASONS and why_off != attempt.why_off):
            attempt.power, attempt.why_off = power, why_off
            attempt.save(update_fields=["power", "why_off"])
    hypervisor.set_unclaimed(unclaimed.values())


def take_console(agent: Agent, log: guests.ConsoleLog) -> None:
    """Outside the change index: nothing follows a log, and a chatty guest must not queue for the write lock."""
    winners = Attempt.objects.claiming().filter(outcome=Attempt.Outcome.BUILT, hypervisor__agent=agent.pk)
    if instance := winners.filter(pk=log.guest).values_list("instance", flat=True).first():
        Console.objects.bulk_create(
            [Console(instance_id=instance, serial_log=storable(log.text))],
            update_conflicts=True,
            update_fields=["serial_log"],
            unique_fields=["instance"],
        )
