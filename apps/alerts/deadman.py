"""Pings TRIMTAB_DEADMAN_URL while alerting works, so that a monitor elsewhere notices when it does not."""

import logging
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from apps.alerts.calling import NoAnswer, call
from apps.alerts.errands import Errands
from apps.alerts.health import why_alerting_is_down
from apps.alerts.models import DeadmanPing

log = logging.getLogger(__name__)
PERIOD = timedelta(minutes=1)
RETRY = timedelta(seconds=10)
_errands = Errands(most=1)


def start_ping_if_due() -> None:
    if settings.DEADMAN_URL and claim_ping():
        _errands.start("ping", ping)


def claim_ping() -> bool:
    """True for one worker, once a period, and only while alerting works."""
    now, last = timezone.now(), DeadmanPing.objects.get_or_create(pk=1, defaults={"due_at": timezone.now() - PERIOD})[0]
    if last.due_at > now or why_alerting_is_down():
        return False
    return bool(DeadmanPing.objects.filter(due_at=last.due_at).update(due_at=now + PERIOD))


def ping() -> None:
    try:
        status = call("GET", settings.DEADMAN_URL)
        error = "" if 200 <= status < 300 else f"The dead-man URL answered {status}."
    except NoAnswer as why:
        error = f"The dead-man URL {why}."
    if error:
        log.warning("%s", error)
        DeadmanPing.objects.update(error=error, due_at=timezone.now() + RETRY)
    else:
        DeadmanPing.objects.update(error="", answered_at=timezone.now())
