from apps.agents.models import AGENT_TOPIC, HOST_TOPIC
from apps.core import queues
from apps.core.jobs import job, soon_if
from apps.core.models import Restore
from apps.hypervisors import anti_entropy, attempts, canaries, deadlines, health, orders, scheduling, trials
from apps.hypervisors.evidence_store import EVIDENCE_TOPIC
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.images import tasks  # noqa: F401 (discovery finds only an app's own `tasks`)
from apps.hypervisors.models import Hypervisor, Order
from apps.hypervisors.models.hypervisors import HYPERVISOR_TOPIC, ORDERS_TOPIC

_for_placing, _for_watching = FleetView(), FleetView()


@job(every=15, topics=[attempts.PENDING_TOPIC], rest=0, queue=queues.BUILDS)
def schedule() -> float | None:
    return soon_if(scheduling.schedule_pending(_for_placing))


@job(every=4, topics=[HOST_TOPIC, AGENT_TOPIC, HYPERVISOR_TOPIC, ORDERS_TOPIC, EVIDENCE_TOPIC], queue=queues.BUILDS)
def watch_hypervisors() -> float | None:
    return soon_if(Hypervisor.objects.exists() and tend(_for_watching))


def tend(fleet: FleetView) -> bool:
    """Returns whether a deadline may lie ahead."""
    anti_entropy.follow_hosts()
    orders.send_again()
    deadlines.chase_reports()
    if not Restore.holding():
        deadlines.chase_builds()
        deadlines.chase_test_builds()
        deadlines.chase_orders()
        canaries.send_canaries(fleet)
        trials.send_test_builds(fleet)
    return health.report_health(fleet) or Order.objects.exists()
