from django.utils import timezone

from apps.alerts import channels, deadman, planning, sending
from apps.core import queues
from apps.core.jobs import job


@job(every=1, queue=queues.ALERTS)
def plan_alerts() -> None:
    planning.plan_alerts(timezone.now(), channels.usable())


@job(every=2, queue=queues.ALERTS)
def send_alerts() -> None:
    sending.start_sending()
    deadman.start_ping_if_due()  # last, so that a ping vouches for this job too
