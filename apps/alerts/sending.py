"""Sends what is queued, outside any transaction, and retries while the other end is down."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from django.db.models import Min, QuerySet
from django.utils import timezone

from apps.alerts import channels, notices
from apps.alerts.channels import NOTIFIERS, webhook
from apps.alerts.channels.base import Outcome
from apps.alerts.models import Channel, Delivery, Receiver, Route
from apps.alerts.outbox import why_unwanted
from apps.alerts.threads import KeyedThreads, in_thread, is_stopping
from apps.core import clocks, pulses
from apps.core.changes import writing
from trimtab_agent.shared.text import one_line

log = logging.getLogger(__name__)
LONGEST_RETRY_SECONDS = 30
PARTING_IS_TRIED_FOR = 3600  # nobody can correct a former receiver's address
LEASE = 20.0  # renewed while its sender lives; after that, any worker may take the delivery up
State = Delivery.State
_threads = {channel: KeyedThreads(most=notifier.threads) for channel, notifier in NOTIFIERS.items()}


def start_sending() -> None:
    """Returns at once. The line that has waited longest goes first.

    Each route's channel is a line of its own, and so is each recipient who was put off, and each former receiver.
    """
    for channel in channels.usable():
        pending = Delivery.objects.filter(state=State.PENDING, channel=channel)
        heads = pending.order_by().values("route", "only_for").annotate(first=Min("id")).values("first")
        due = Delivery.objects.filter(pk__in=heads, next_attempt__lte=clocks.uptime()).order_by("next_attempt")
        for route_id, only_for in due.values_list("route", "only_for"):
            _threads[channel].start((route_id, only_for), partial(send_in_order, route_id, channel, only_for))


def send_in_order(route_id: int | None, channel: Channel, only_for: str = "") -> None:
    """Stops at the first that has to wait, so that "cleared" never overtakes "critical"."""
    line = Delivery.objects.filter(state=State.PENDING, channel=channel, route=route_id, only_for=only_for)
    while not is_stopping() and (delivery := line.select_related("route").order_by("id").first()) and _claim(delivery):
        _attempt(delivery)


def _unchanged(delivery: Delivery) -> QuerySet[Delivery]:
    """Empty once another worker has claimed it."""
    return Delivery.objects.filter(pk=delivery.pk, state=State.PENDING, attempts=delivery.attempts)


def _claim(delivery: Delivery) -> bool:
    now = clocks.uptime()
    due = _unchanged(delivery).filter(next_attempt__lte=now)
    delivery.attempts += 1
    return bool(due.update(attempts=delivery.attempts, next_attempt=now + LEASE))


def _attempt(delivery: Delivery) -> None:
    outcome = _try(delivery)
    error = one_line(outcome.error)
    result = {"state": outcome.state, "error": error, "recipients": delivery.recipients}
    if outcome.state == State.PENDING:
        pause = min(2**delivery.attempts, LONGEST_RETRY_SECONDS)
        if outcome.retry_after:  # the clock moves in steps, and may be one behind
            pause = max(pause, outcome.retry_after + pulses.PERIOD)
        _unchanged(delivery).update(**result, next_attempt=clocks.uptime() + pause)
    else:
        _finish(delivery, outcome, result | {"sealed_receiver": {}})
    if outcome.state == State.SENT:
        log.info("Delivery %s was sent by %s.", delivery.pk, delivery.channel)
    elif outcome.state:
        log.warning("Delivery %s was not sent by %s: %s", delivery.pk, delivery.channel, error)


@writing()
def _finish(delivery: Delivery, outcome: Outcome, result: dict[str, Any]) -> None:
    """In one write, so that a crash loses no copy, and leaves no refused alert counted as told."""
    if outcome.state == State.SENT:
        _copy_for(outcome.put_off, Delivery.objects.filter(pk=delivery.pk, state=State.PENDING))
        Delivery.objects.filter(pk=delivery.pk).update(**result, sent_at=timezone.now())
        if not delivery.is_parting:
            notices.note_sent(delivery)
        _note_bounces(delivery, outcome)
        return
    _copy_for(outcome.put_off, _unchanged(delivery))
    if outcome.state is None:
        _unchanged(delivery).delete()
    elif _unchanged(delivery).update(**result):
        notices.note_failed(delivery.channel, delivery.message_id)
        _note_bounces(delivery, outcome)


def _note_bounces(delivery: Delivery, outcome: Outcome) -> None:
    if not delivery.recipients or not (route := Route.objects.filter(pk=delivery.route_id or 0).first()):
        return
    if outcome.state == State.SENT:
        route.bounces.filter(address__in=delivery.recipients).delete()
    for address in outcome.bounced.keys() & set(route.recipients):
        route.bounces.update_or_create(address=address, defaults={"error": one_line(outcome.bounced[address])})


def _try(delivery: Delivery) -> Outcome:
    if delivery.is_parting:
        return _try_parting(delivery)
    route = delivery.route
    if (why := why_unwanted(route, delivery.channel, delivery.reason, delivery.only_for)) or route is None:
        return Outcome(State.FAILED, why)
    with _keeping_lease(delivery):
        outcome = NOTIFIERS[delivery.channel].send(route, delivery)
    if route.enabled or outcome.state is None:
        return outcome
    # This is a test. Left waiting, it would withhold the dead-man ping for a route that nobody relies on.
    return replace(outcome, state=State.SENT if outcome.state == State.SENT else State.FAILED, put_off={})


def _try_parting(delivery: Delivery) -> Outcome:
    with _keeping_lease(delivery):
        outcome = webhook.post(Receiver(**delivery.sealed_receiver), delivery)
    if outcome.state == State.PENDING and clocks.uptime() - delivery.queued_uptime > PARTING_IS_TRIED_FOR:
        return Outcome(State.FAILED, f"{outcome.error} If the incident is still open there, resolve it by hand.")
    return outcome


def hasten(route: Route) -> None:
    """A pause that the webhook's last receiver asked for does not bind its next. No claim lasts this long."""
    soon = clocks.uptime() + LONGEST_RETRY_SECONDS
    route.deliveries.filter(state=State.PENDING, only_for="", next_attempt__gt=soon).update(next_attempt=soon)


def _copy_for(put_off: dict[str, str], original: QuerySet[Delivery]) -> None:
    for address, why in put_off.items():
        for alike in original.values("route_id", "reason", "subject", "text", "html", "message_id", "follows"):
            own = {"recipients": [address], "only_for": address, "error": one_line(why)}
            Delivery.objects.create(**alike, **own, queued_uptime=clocks.uptime())


@contextlib.contextmanager
def _keeping_lease(delivery: Delivery) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE / 4):
            _unchanged(delivery).update(next_attempt=clocks.uptime() + LEASE)

    renewer = in_thread(renew)
    try:
        yield
    finally:
        done.set()
        renewer.join()
