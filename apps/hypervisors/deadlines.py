"""Builds, orders and reports that take too long. Time when the server was not listening counts against none."""

from datetime import timedelta
from typing import Any

from django.db.models import F, Q

from apps.agents.liveness import Clock, Liveness
from apps.core.changes import for_each_under_lock, touch
from apps.hypervisors import building
from apps.hypervisors.anti_entropy import reconcile
from apps.hypervisors.models import Attempt, Hypervisor, Order, SchedulerSettings
from trimtab_agent.shared import guests

FIRST_REPORT = timedelta(seconds=30)  # for an agent that has just started to reach libvirt
NEXT_REPORT = timedelta(minutes=3)  # it reports at least once a minute
RESULT = timedelta(minutes=5)


def chase_builds(clock: Clock) -> None:
    settings = SchedulerSettings.current()
    first_deadline = timedelta(seconds=min(settings.build_stall, settings.build_timeout))
    in_flight = Attempt.objects.filter(outcome=Attempt.Outcome.BUILDING).exclude(instance=None)

    def chase(attempt: Any) -> None:
        fetching = attempt.size / 2**20 / settings.least_image_rate
        age = (clock.now - max(attempt.started_at, clock.since)).total_seconds() - fetching
        if age >= settings.build_timeout:
            building.abandon(attempt, f"No result in {settings.build_timeout + fetching:.0f} s.")
        elif age >= settings.build_stall and not attempt.stalled:
            building.note_stall(attempt)

    slow = in_flight.filter(started_at__lte=clock.now - first_deadline)
    for_each_under_lock(slow.annotate(size=F("instance__image__size")), chase)


def chase_orders(clock: Clock) -> None:
    """The order stands. It is only said to be failing, which opens a finding."""
    due = clock.now - RESULT
    unanswered = Order.objects.filter(error="", given_at__lt=due).exclude(wish__in=[guests.BUILD, guests.CANARY])
    if clock.since < due:
        for_each_under_lock(unanswered.filter(hypervisor__state_since__lt=due), _mark_failing)


def _mark_failing(order: Order) -> None:
    if order.hypervisor.takes_orders:
        order.error = "Its agent has not carried it out in five minutes. A call to libvirt may hang."
        order.save(update_fields=["error"])
        reconcile(order.hypervisor)


def chase_reports(clock: Clock) -> None:
    """Heartbeats say nothing of guests, so a live agent's last report on them can go out of date."""
    restarted = Q(agent__run__gt=F("run"), agent__session_at__lt=clock.now - FIRST_REPORT)
    due = clock.now - NEXT_REPORT
    quiet = Q(reported_at__lt=due, state_since__lt=due) if clock.since < due else Q()
    heard = Hypervisor.objects.in_fleet().filter(overdue=False, agent__liveness=Liveness.ALIVE, agent__revoked_at=None)
    for_each_under_lock(heard.filter(restarted | quiet).order_by(), _mark_overdue)


def _mark_overdue(hypervisor: Hypervisor) -> None:
    hypervisor.overdue = True
    hypervisor.save(update_fields=["overdue"])
    touch(hypervisor.topic)
    reconcile(hypervisor)
