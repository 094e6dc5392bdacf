from django.utils import timezone

from apps.alerts import channels, deadman, planning, sending
from apps.alerts.models import DELIVERIES_TOPIC, ROUTES_TOPIC, Delivery
from apps.core import queues
from apps.core.jobs import job, soon_if
from apps.findings.models import FINDINGS_TOPIC


@job(every=4, topics=[FINDINGS_TOPIC, ROUTES_TOPIC], queue=queues.ALERTS)
def plan_alerts() -> float | None:
    planning.plan_alerts(timezone.now(), channels.usable())
    return soon_if(planning.has_recent_changes())


@job(every=5, topics=[DELIVERIES_TOPIC], rest=0.1, queue=queues.ALERTS)
def send_alerts() -> float | None:
    sending.start_sending()
    deadman.start_ping_if_due()  # last, so that a ping vouches for this job too
    return soon_if(Delivery.objects.filter(state=Delivery.State.PENDING).exists())
