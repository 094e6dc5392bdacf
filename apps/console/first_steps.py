"""The way from an empty install to a first finding and its alert. Each step is ticked by what has really happened."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings

from apps.agents.models import Host
from apps.alerts.models import Delivery, Reason
from apps.findings.models import Finding

SHOWN_FOR = 7  # days from the first host


@dataclass(frozen=True)
class Step:
    name: str  # picks its instructions in the template
    title: str
    is_done: bool


def first_steps(now: datetime) -> list[Step]:
    """None once all are done, or once the install is so old that retention may have taken the proof."""
    long_ago = now - timedelta(days=min(SHOWN_FOR, settings.KEEP_DAYS))
    if Host.objects.filter(joined_at__lt=long_ago).exists():
        return []
    sent = Delivery.objects.filter(state=Delivery.State.SENT)
    steps = [
        Step("host", "Join a host", Host.objects.exists()),
        Step("route", "Say where alerts go", sent.filter(route__enabled=True).exists()),
        Step("finding", "See a first finding", Finding.objects.exists()),
        Step("alert", "Get its alert", sent.filter(reason=Reason.OPENED).exists()),
    ]
    return [] if all(step.is_done for step in steps) else steps
