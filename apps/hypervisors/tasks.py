from django.utils import timezone

from apps.agents.clock import listening_clock
from apps.core.jobs import job
from apps.core.models import Restore
from apps.hypervisors import anti_entropy, deadlines, health, orders, probing, scheduling
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.models import Hypervisor

_fleet = FleetView()


@job
def schedule() -> None:
    scheduling.schedule_pending(_fleet)


@job
def watch_hypervisors() -> None:
    tend(_fleet)


def tend(fleet: FleetView) -> None:
    if not Hypervisor.objects.exists():
        return
    anti_entropy.follow_hosts()
    orders.send_again()
    clock = listening_clock()
    # With the web process down no result can arrive, and every deadline would blame a host for it.
    if timezone.now() - clock.now < 2 * clock.period:
        deadlines.chase_reports(clock)
        if not Restore.holding():
            deadlines.chase_builds(clock)
            deadlines.chase_orders(clock)
            probing.send_canaries(fleet)
    health.report_health(fleet)
