from apps.core import queues
from apps.core.jobs import job
from apps.core.models import Restore
from apps.hypervisors import anti_entropy, canaries, deadlines, health, orders, scheduling, trials
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.images import tasks  # noqa: F401 (discovery finds only an app's own `tasks`)
from apps.hypervisors.models import Hypervisor

_fleet = FleetView()


@job(every=2, queue=queues.BUILDS)
def schedule() -> None:
    scheduling.schedule_pending(_fleet)


@job(every=1, queue=queues.BUILDS)
def watch_hypervisors() -> None:
    tend(_fleet)


def tend(fleet: FleetView) -> None:
    if not Hypervisor.objects.exists():
        return
    anti_entropy.follow_hosts()
    orders.send_again()
    deadlines.chase_reports()
    if not Restore.holding():
        deadlines.chase_builds()
        deadlines.chase_test_builds()
        deadlines.chase_orders()
        canaries.send_canaries(fleet)
        trials.send_test_builds(fleet)
    health.report_health(fleet)
