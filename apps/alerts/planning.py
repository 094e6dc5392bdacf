"""Queues the messages that are due. It looks without the write lock, and decides again under it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime
from functools import cache

from django.conf import settings
from django.db.models import Max, QuerySet

from apps.alerts import channels, incidents, notices
from apps.alerts.evaluation import LONGEST_HOLD, SETTLE, Evaluation, recent_flaps
from apps.alerts.message import Message, digest
from apps.alerts.models import Channel, Delivery, Planner, Reason, Route
from apps.alerts.outbox import queue
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import writing
from apps.findings.models import Finding, FindingEvent, Quiet
from apps.findings.timeline import changes_before

MOST_PER_WRITE = 20
MOST_PER_TURN = 200  # of one route and reason, so that a flood holds up no other
MOST_PER_DIGEST = 500  # causes; with more, a receiver might refuse it for its size
CEILING_WINDOW = 600
BETWEEN_DIGESTS = 60
MOST_EVENTS_BEHIND = 1000  # each look goes through them


def plan_alerts(date: datetime, usable: Collection[Channel] = tuple(Channel)) -> None:
    """A channel that is not usable is told nothing, so it hears of what is still open once it is."""
    now = clocks.uptime()  # first: whatever had settled by then is among the events that are followed below
    quiet, flaps = Quiet.at(date), recent_flaps(now)
    followed = Planner.current().last_event
    if _vanished_since(followed).exists() or FindingEvent.objects.filter(pk__gt=followed + MOST_EVENTS_BEHIND).exists():
        _follow_events(quiet, usable)
    changes_of = cache(changes_before)
    for route in Route.objects.all():
        for channel in channels.of(route, usable) if route.enabled else ():
            _plan(Evaluation(route, channel, now, date, quiet, flaps, changes_of))
        if incidents.are_kept(route):  # one that is off may have a test's
            incidents.follow(route, now, quiet)


def has_recent_changes() -> bool:
    """Whether a finding may still be in its grace, or be held until its group settles."""
    since = clocks.uptime() - settings.ALERT_GRACE - LONGEST_HOLD - SETTLE
    opened = Finding.objects.open().filter(opened_uptime__gt=since)
    return opened.exists() or FindingEvent.objects.filter(uptime__gt=since).exists()


def _vanished_since(event: int) -> QuerySet[Finding]:
    ends = FindingEvent.objects.filter(pk__gt=event, kind=FindingEvent.Kind.RESOLVED)
    return Finding.objects.vanished().filter(pk__in=ends.values("finding"))


@writing()
def _follow_events(quiet: Quiet, usable: Collection[Channel]) -> None:
    """What has vanished since the last look is owed to the routes of that moment, unless it was quiet then."""
    planner = Planner.current()
    vanished = _vanished_since(planner.last_event)
    if loud := [each.pk for each in vanished.defer("evidence") if not each.is_quiet(quiet)]:
        for route in Route.objects.filter(enabled=True):
            for channel in channels.of(route, usable):
                notices.owe_vanished(route, channel, route.wanted().filter(pk__in=loud))
    planner.last_event = FindingEvent.objects.aggregate(last=Max("pk"))["last"] or 0
    planner.save()


def _plan(evaluation: Evaluation) -> None:
    if (needless := evaluation.needless()) is not None:
        with writing():
            needless.delete()
    _announce(evaluation, Evaluation.closings, Reason.CLEARED, Reason.ENDED)
    _announce(evaluation, Evaluation.openings, Reason.OPENED)
    _announce(evaluation, Evaluation.flapping, Reason.FLAPPING)
    waiting = evaluation.deliveries.filter(state=Delivery.State.PENDING)
    if evaluation.route.repeat_seconds and not waiting.exists():  # none pile up behind a receiver that is down
        _announce(evaluation, Evaluation.reminders, Reason.REMINDER)


def _announce(evaluation: Evaluation, find: Callable[[Evaluation], list[Message]], *reasons: Reason) -> None:
    if not (due := find(evaluation)):
        return
    is_digest = False
    if incidents.are_kept(evaluation.route, evaluation.channel):
        due = due[: incidents.room(evaluation.route, reasons)]
    elif not (is_digest := _exceeds_ceiling(evaluation, reasons, len(due))):
        due = due[:MOST_PER_TURN]
    elif _queued(evaluation, reasons, BETWEEN_DIGESTS, is_digest=True):
        return
    for batch in batches(due, MOST_PER_DIGEST if is_digest else MOST_PER_WRITE):
        for message in batch[:1] if is_digest else batch:
            if not message.is_ending:
                evaluation.changes_of(message.causes[0].lead)  # now, to keep its many queries out of the write
        with writing():
            _queue(replace(evaluation, keys=[message.key for message in batch]), find, is_digest)


def _queue(evaluation: Evaluation, find: Callable[[Evaluation], list[Message]], is_digest: bool) -> None:
    route = Route.objects.filter(pk=evaluation.route.pk, enabled=True).first()
    if route is None or evaluation.channel not in channels.of(route):
        return
    messages = [replace(each, changes_of=evaluation.changes_of) for each in find(replace(evaluation, route=route))]
    if not messages:
        return
    if incidents.are_kept(route, evaluation.channel):
        incidents.tell(route, messages, evaluation.now)
    else:
        messages = [digest(messages)] if is_digest else messages
        queue(route, evaluation.channel, messages, is_digest=is_digest)
        notices.note_queued(route, evaluation.channel, messages, evaluation.now)


def _exceeds_ceiling(evaluation: Evaluation, reasons: Collection[Reason], count: int) -> bool:
    """Each sort of message has its own allowance, so that reminders and good news never delay an alert."""
    if channels.NOTIFIERS[evaluation.channel].never_digested(evaluation.route).issuperset(reasons):
        return False
    return count + _queued(evaluation, reasons, CEILING_WINDOW, is_digest=False) > evaluation.route.ceiling


def _queued(evaluation: Evaluation, reasons: Collection[Reason], within: float, *, is_digest: bool) -> int:
    recent = evaluation.deliveries.filter(queued_uptime__gt=evaluation.now - within)
    return recent.filter(reason__in=reasons, is_digest=is_digest).count()
