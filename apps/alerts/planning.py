"""Queues the messages that are due. It looks without the write lock, and decides again under it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from apps.alerts.compose import queue
from apps.alerts.due import Due, recent_flaps
from apps.alerts.message import Message
from apps.alerts.models import Channel, Delivery, Notice, Reason, Route
from apps.core.changes import writing
from apps.core.models import Cursor
from apps.findings.models import Silence

JOB = "plan-alerts"
MOST_PER_WRITE = 20
MOST_PER_TURN = 200  # of one route and reason, so that a flood holds up no other
_NOTED_EVERY = timedelta(seconds=20)


def plan_alerts(now: datetime, usable: Collection[Channel] = tuple(Channel)) -> None:
    """A route with no usable channel is told nothing, so it hears of what is still open once it has one."""
    silences, flaps = list(Silence.objects.in_force(now)), recent_flaps(now)
    for route in Route.objects.filter(enabled=True):
        if channels := route.channels(usable):
            _plan(Due(route, now, silences, flaps), channels)
    if (last := last_planned()) is None or abs(now - last) >= _NOTED_EVERY:
        with writing():
            Cursor(job=JOB, at=now).save()


def last_planned() -> datetime | None:
    """When a turn last came through without an error."""
    return Cursor.objects.filter(job=JOB).values_list("at", flat=True).first()


def _plan(due: Due, channels: list[Channel]) -> None:
    if calmed := due.calmed():
        with writing():
            due.route.notices.filter(reason=Reason.FLAPPING, finding__in=calmed).delete()
    for reason in (Reason.CLEARED, Reason.OPENED, Reason.FLAPPING):
        _announce(due, reason, channels)
    if due.route.repeat_seconds:
        waiting = due.route.deliveries.filter(state=Delivery.State.PENDING, only_for="")
        # Reminders do not pile up behind a receiver that is down.
        if free := [channel for channel in channels if not waiting.filter(channel=channel).exists()]:
            _announce(due, Reason.REMINDER, free)


def _announce(due: Due, reason: Reason, channels: list[Channel]) -> None:
    keys = [message.key for message in due.messages(reason)[:MOST_PER_TURN]]
    for first in range(0, len(keys), MOST_PER_WRITE):
        with writing():
            route = Route.objects.filter(pk=due.route.pk, enabled=True).first()
            if route is None or not route.channels(channels):
                return
            if messages := replace(due, route=route, keys=keys[first : first + MOST_PER_WRITE]).messages(reason):
                queue(route, route.channels(channels), messages)
                _note_as_told(route, reason, messages, due.now)


def _note_as_told(route: Route, reason: Reason, messages: Sequence[Message], now: datetime) -> None:
    about = {finding.pk: each for each in messages if each.group for finding in each.group.findings}
    if reason in (Reason.OPENED, Reason.FLAPPING):
        Notice.objects.bulk_create(
            Notice(
                route_id=route.pk, finding_id=finding, reason=reason, group=each.key, message_id=each.id, told_at=now
            )
            for finding, each in about.items()
        )
        return
    told = route.notices.filter(reason=Reason.OPENED, finding__in=about)
    if reason == Reason.CLEARED:
        told.delete()
    else:
        told.update(told_at=now)
