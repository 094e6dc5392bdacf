"""Builds, orders and reports that take too long. Time when the server was not listening counts against none."""

from typing import Any

from django.db.models import F, Q

from apps.agents.liveness import Liveness
from apps.core import clocks
from apps.core.changes import for_each_under_lock, touch
from apps.hypervisors import attempts, trials
from apps.hypervisors.anti_entropy import reconcile
from apps.hypervisors.models import Attempt, Hypervisor, Order, SchedulerSettings
from trimtab_agent.shared import guests

FIRST_REPORT = 30.0  # for an agent that has just started to reach libvirt
NEXT_REPORT = 180.0  # it reports at least once a minute
RESULT = 300.0


def chase_builds() -> None:
    now, settings = clocks.listened(), SchedulerSettings.current()
    fetching = F("instance__image__size") / float(2**20 * settings.least_image_rate)
    in_flight = Attempt.objects.filter(outcome=Attempt.Outcome.BUILDING).exclude(instance=None)
    builds = in_flight.annotate(fetching=fetching)

    def abandon(attempt: Any) -> None:
        attempts.abandon(attempt, f"No result in {settings.build_timeout + attempt.fetching:.0f} s.")

    for_each_under_lock(builds.filter(started__lte=now - settings.build_timeout - fetching), abandon)
    stalled = in_flight.filter(stalled=False, started__lte=now - settings.build_stall - fetching)
    for_each_under_lock(stalled, attempts.note_stall)


def chase_test_builds() -> None:
    now, settings = clocks.listened(), SchedulerSettings.current()

    def allowed(attempt: Attempt) -> float:
        size = attempt.test_image.size if attempt.test_image else 0
        return settings.build_timeout + size / 2**20 / settings.least_image_rate

    def end(attempt: Attempt) -> None:
        trials.end_test_build(attempt, f"No result in {allowed(attempt):.0f} s.")

    for_each_under_lock(trials.in_flight(), end, lambda attempt: now - attempt.started >= allowed(attempt))


def chase_orders() -> None:
    """The order stands. It is only said to be failing, which opens a finding."""
    due = clocks.listened() - RESULT
    unanswered = Order.objects.filter(error="", given__lt=due).exclude(wish__in=[guests.BUILD, guests.CANARY])
    late = unanswered.filter(hypervisor__state_began__lt=due).select_related("hypervisor__agent", "hypervisor__host")
    for_each_under_lock(late, _mark_failing, lambda order: order.hypervisor.takes_orders)


def _mark_failing(order: Order) -> None:
    order.error = "Its agent has not carried it out in five minutes. A call to libvirt may hang."
    order.save(update_fields=["error"])
    reconcile(order.hypervisor)


def chase_reports() -> None:
    """Heartbeats say nothing of guests, so a live agent's last report on them can go out of date."""
    now = clocks.listened()
    restarted = Q(agent__run__gt=F("run"), agent__session_began__lt=now - FIRST_REPORT)
    due = now - NEXT_REPORT
    quiet = Q(reported__lt=due, state_began__lt=due)
    heard = Hypervisor.objects.in_fleet().filter(overdue=False, agent__liveness=Liveness.ALIVE, agent__revoked_at=None)
    for_each_under_lock(heard.filter(restarted | quiet).order_by(), _mark_overdue)


def _mark_overdue(hypervisor: Hypervisor) -> None:
    hypervisor.overdue = True
    hypervisor.save(update_fields=["overdue"])
    touch(hypervisor.topic)
    reconcile(hypervisor)
