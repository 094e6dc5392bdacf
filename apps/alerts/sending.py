"""Sends what is queued, outside any transaction, and retries while the other end is down."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from django.db.models import Min, QuerySet
from django.utils import timezone

from apps.alerts import mail, webhook
from apps.alerts.errands import Errands, in_thread, is_stopping
from apps.alerts.models import Channel, Delivery
from trimtab_agent.shared.text import one_line

log = logging.getLogger(__name__)
LONGEST_RETRY_SECONDS = 30
LEASE = timedelta(seconds=20)  # renewed while its sender lives; after that, any worker may take the delivery up
State = Delivery.State
_SENDERS = {Channel.EMAIL: mail.send, Channel.WEBHOOK: webhook.post}
_errands = {Channel.EMAIL: Errands(most=4), Channel.WEBHOOK: Errands(most=16)}


def start_sending() -> None:
    """Returns at once. Each route's channel is a line of its own, and the one that has waited longest goes first."""
    for channel in Channel.usable():
        pending = Delivery.objects.filter(state=State.PENDING, channel=channel)
        heads = pending.order_by().values("route").annotate(first=Min("id")).values("first")
        due = Delivery.objects.filter(pk__in=heads, next_attempt_at__lte=timezone.now()).order_by("next_attempt_at")
        for route_id in due.values_list("route", flat=True):
            _errands[channel].start(route_id, partial(send_in_order, route_id, channel))


def send_in_order(route_id: int | None, channel: Channel) -> None:
    """Stops at the first that has to wait, so that "cleared" never overtakes "critical"."""
    line = Delivery.objects.filter(state=State.PENDING, channel=channel, route=route_id).select_related("route")
    while not is_stopping() and (delivery := line.order_by("id").first()) and _claim(delivery):
        _attempt(delivery)


def _unchanged(delivery: Delivery) -> QuerySet[Delivery]:
    """Empty once another worker has claimed it."""
    return Delivery.objects.filter(pk=delivery.pk, state=State.PENDING, attempts=delivery.attempts)


def _claim(delivery: Delivery) -> bool:
    now = timezone.now()
    due = _unchanged(delivery).filter(next_attempt_at__lte=now)
    delivery.attempts += 1
    return bool(due.update(attempts=delivery.attempts, next_attempt_at=now + LEASE))


def _attempt(delivery: Delivery) -> None:
    with _keeping_lease(delivery):
        outcome = _SENDERS[Channel(delivery.channel)](delivery)
    now, error = timezone.now(), one_line(outcome.error)
    if outcome.state == State.SENT:
        Delivery.objects.filter(pk=delivery.pk).update(state=State.SENT, error=error, sent_at=now)
        log.info("Delivery %s was sent by %s.", delivery.pk, delivery.channel)
    else:
        pause = timedelta(seconds=min(2**delivery.attempts, LONGEST_RETRY_SECONDS))
        _unchanged(delivery).update(state=outcome.state, error=error, next_attempt_at=now + pause)
        log.warning("Delivery %s was not sent by %s: %s", delivery.pk, delivery.channel, error)


@contextlib.contextmanager
def _keeping_lease(delivery: Delivery) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE.total_seconds() / 4):
            _unchanged(delivery).update(next_attempt_at=timezone.now() + LEASE)

    renewer = in_thread(renew)
    try:
        yield
    finally:
        done.set()
        renewer.join()
