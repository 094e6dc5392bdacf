"""Keeps the account of what each route has been told, and of what it is still owed. All within `writing`."""

from collections.abc import Iterable, Sequence
from uuid import UUID

from django.db.models import F, Max, QuerySet

from apps.alerts.message import Message
from apps.alerts.models import Channel, Delivery, Incident, Notice, Reason, Route
from apps.core import clocks
from apps.findings.models import Finding

FIRST_PAUSE = 10
LONGEST_PAUSE = 300


def note_queued(route: Route, channel: Channel, messages: Sequence[Message], now: float) -> None:
    told = route.notices.filter(channel=channel)
    for message in messages:
        opened = told.filter(reason=Reason.OPENED)
        if message.reason == Reason.REMINDER:
            opened.filter(finding__in=message.findings).update(told_uptime=now, reminder_id=message.id)
            continue
        if message.reason == Reason.FLAPPING:
            noted = [(finding, Reason.FLAPPING) for finding in message.findings]
        else:
            if ended := [finding for finding in message.findings if not finding.is_open]:
                opened.filter(finding__in=ended).delete()
            noted = [(finding, Reason.OPENED) for finding in message.findings if finding.is_open]
            noted += [(finding, Reason.ENDED) for finding in ended if finding.has_vanished]
        values = {"group": message.key, "message_id": message.id, "told_uptime": now, "owed_from": None}
        _store(
            [Notice(route=route, channel=channel, finding=each, reason=why, **values) for each, why in noted], values
        )


def owe_vanished(route: Route, channel: Channel, findings: QuerySet[Finding]) -> None:
    """One whose opening was queued has a notice already, which sees to its end."""
    known = route.notices.filter(channel=channel, reason=Reason.OPENED).values("finding")
    untold = findings.exclude(pk__in=known).values_list("pk", flat=True)
    values = {"message_id": None, "owed_from": 0.0}
    _store(
        [Notice(route=route, channel=channel, finding_id=pk, reason=Reason.ENDED, **values) for pk in untold], values
    )


def _store(notices: list[Notice], changed: Iterable[str]) -> None:
    """A notice that is there already keeps its count of refusals."""
    identity = ["route", "channel", "finding", "reason"]
    Notice.objects.bulk_create(notices, update_conflicts=True, unique_fields=identity, update_fields=list(changed))


def note_sent(delivery: Delivery) -> None:
    told = Notice.objects.filter(route=delivery.route_id, channel=delivery.channel)
    told.filter(message_id=delivery.message_id, reason=Reason.ENDED).delete()
    told.filter(message_id=delivery.message_id).exclude(refusals=0).update(refusals=0, owed_from=None)
    cut_pauses_short(told)
    if delivery.incident and delivery.reason != Reason.ACKNOWLEDGED:
        Incident.objects.filter(key=delivery.incident).update(
            last_post=delivery, held_until=F("hold") + clocks.uptime()
        )


def note_failed(channel: str, message_id: UUID) -> None:
    """If nobody has got that message and nobody will, what it told is owed again, after a pause that doubles."""
    if Delivery.objects.filter(channel=channel, message_id=message_id).exclude(state=Delivery.State.FAILED).exists():
        return
    unheard = Notice.objects.filter(channel=channel, message_id=message_id, owed_from=None)
    if (refusals := unheard.aggregate(most=Max("refusals"))["most"]) is not None:
        pause = min(FIRST_PAUSE * 2**refusals, LONGEST_PAUSE)
        unheard.update(refusals=refusals + 1, owed_from=clocks.uptime() + pause)


def cut_pauses_short(notices: QuerySet[Notice]) -> None:
    """There is reason to think that the route works again."""
    notices.filter(owed_from__gt=0).update(owed_from=0)
