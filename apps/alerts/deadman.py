"""Pings TRIMTAB_DEADMAN_URL while alerting works, so that a monitor elsewhere notices when it does not."""

import logging

from django.conf import settings
from django.utils import timezone

from apps.alerts.health import why_alerting_is_down
from apps.alerts.http_client import NoAnswer, call
from apps.alerts.models import DeadmanPing
from apps.alerts.threads import KeyedThreads
from apps.core import clocks

log = logging.getLogger(__name__)
PERIOD = 60
RETRY = 10
_threads = KeyedThreads(most=1)


def start_ping_if_due() -> None:
    if settings.DEADMAN_URL and claim_ping():
        _threads.start("ping", ping)


def claim_ping() -> bool:
    """True for one worker, once a period, and only while alerting works."""
    now, last = clocks.uptime(), DeadmanPing.objects.get_or_create(pk=1)[0]
    if last.due > now or why_alerting_is_down():
        return False
    return bool(DeadmanPing.objects.filter(due=last.due).update(due=now + PERIOD))


def ping() -> None:
    try:
        status = call("GET", settings.DEADMAN_URL).status
        error = "" if 200 <= status < 300 else f"The dead-man URL answered {status}."
    except NoAnswer as why:
        error = f"The dead-man URL {why}."
    if error:
        log.warning("%s", error)
        DeadmanPing.objects.update(error=error, due=clocks.uptime() + RETRY)
    else:
        DeadmanPing.objects.update(error="", answered_at=timezone.now())
