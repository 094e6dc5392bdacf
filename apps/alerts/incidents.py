"""Keeps PagerDuty's and Alertmanager's incidents in step with the findings: one for each cause, and none for ever.

An incident's members are the notices that have its key as their group. It is resolved once it has none, whatever
took the last one away.
"""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.alerts import notices, outbox
from apps.alerts.formats import FORMATS
from apps.alerts.message import DIGEST, Message, digest
from apps.alerts.models import Channel, Delivery, Incident, Notice, Reason, Route
from apps.core.batches import batches
from apps.core.changes import writing
from apps.findings.groups import Group, grouped
from apps.findings.models import Finding

State = Delivery.State
# What is over before it is posted stays open this long, or no phone would ring.
TEST_HOLD, VANISHED_HOLD = 60, 900
MOST_PER_WRITE = 50
_CALMED = "It has stopped coming and going. Trimtab alerts again if it stays."
_ESCALATED = "It became critical, and went on as a new incident."


def are_kept(route: Route, channel: str = Channel.WEBHOOK) -> bool:
    return channel == Channel.WEBHOOK and route.has_webhook and FORMATS[route.webhook_format].keeps_incidents


def tell(route: Route, messages: Sequence[Message], now: float, *, is_digest: bool) -> None:
    """Within `writing`. Queues what these messages, all of one sort, mean for the route's incidents."""
    if messages[0].reason in (Reason.OPENED, Reason.FLAPPING):
        _open_or_join(route, messages, now, is_digest)
        return
    known = route.incidents.in_bulk([message.key for message in messages], field_name="key")
    for message in messages:
        if message.is_ending:
            _leave(route, known[message.key], message)
        else:
            notices.note_queued(route, Channel.WEBHOOK, [message], now)
            _post(route, _as_it_stands(route, known[message.key], message.reason))


def open_test(route: Route) -> list[Delivery]:
    incident = _create(route, Message(Reason.TEST, key="test"), TEST_HOLD)
    return _post(route, Message(Reason.TEST, incident=incident))


def _open_or_join(route: Route, messages: Sequence[Message], now: float, is_digest: bool) -> None:
    """A cause's incident is found through its members, since their group may have changed, or be a digest's."""
    joining, new = defaultdict(list), []
    for message in messages:
        of_cause = _members(route).filter(finding__group=message.key)
        as_bad = of_cause.filter(finding__severity__lte=message.severity).order_by("finding__severity", "pk")
        if key := as_bad.values_list("group", flat=True).first():
            joining[key].append(message)
        else:
            new.append(message)
    for key, incident in route.incidents.in_bulk(list(joining), field_name="key").items():
        _admit(route, incident, digest(joining[key]), now)
    for message in [digest(new)] if new and is_digest else new:
        has_only_vanished = message.reason == Reason.OPENED and not any(each.is_open for each in message.findings)
        incident = _create(route, message, VANISHED_HOLD if has_only_vanished else 0)
        # These are warnings. A receiver does not page again for an incident that it has, so they move to the new one.
        outgrown = _members(route).filter(finding__group__in=[cause.lead.group for cause in message.causes])
        route.incidents.filter(key__in=outgrown.values("group")).update(uncured=_ESCALATED)
        outgrown.update(group=incident.key)
        _admit(route, incident, message, now, is_digest=is_digest)


def _create(route: Route, message: Message, hold: float) -> Incident:
    """A key is never used again, so a resolve that comes late cannot end a later incident."""
    return route.incidents.create(
        key=f"{message.key}-{secrets.token_hex(6)}",
        title=message.title(route),
        labels=_labels(route, message),
        since=min((cause.since for cause in message.causes), default=timezone.now()),
        hold=hold,
    )


def _labels(route: Route, message: Message) -> dict[str, str]:
    """Those that all its findings have in common."""
    places = [
        {"host": each.host, "service": each.service, "environment": each.environment}
        | {f"label_{key}": value for key, value in each.labels.items()}
        for each in message.findings
    ] or [{}]
    shared = {key: value for key, value in places[0].items() if value and all(p.get(key) == value for p in places)}
    kind = message.causes[0].lead.kind if len(message.causes) == 1 else "digest" if message.causes else "test"
    return {"kind": kind, "severity": message.severity or route.severity, "route": route.name, **shared}


def _admit(route: Route, incident: Incident, message: Message, now: float, *, is_digest: bool = False) -> None:
    notices.note_queued(route, Channel.WEBHOOK, [replace(message, key=incident.key)], now)
    vanished = [each for each in message.findings if each.resolution] if message.reason == Reason.OPENED else []
    _note_uncured(incident, vanished)
    whole = _as_it_stands(route, incident, message.reason, also=vanished)
    _post(route, replace(whole, id=message.id), is_digest=is_digest)


def _leave(route: Route, incident: Incident, message: Message) -> None:
    members = _members(route).filter(group=incident.key)
    members.filter(reason=Reason.OPENED, finding__in=message.findings).delete()
    _note_uncured(incident, message.findings)
    if not members.exists():
        is_said = message.reason == Reason.ENDED and len(message.causes) == 1
        reason = Reason.ENDED if incident.uncured else Reason.CLEARED
        _post(route, Message(reason, message.causes, incident=incident, note="" if is_said else incident.uncured))
        incident.delete()
    elif FORMATS[route.webhook_format].resend_seconds:  # or it would go on being sent the cause of what has ended
        is_open = members.filter(reason=Reason.OPENED).exists()
        _post(route, _as_it_stands(route, incident, Reason.REMINDER if is_open else Reason.FLAPPING))


def _note_uncured(incident: Incident, findings: Sequence[Finding]) -> None:
    if uncured := next((each for each in findings if each.resolution), None):
        incident.uncured = f"{uncured}. {uncured.resolution}"
        incident.save(update_fields=["uncured"])


def _members(route: Route) -> QuerySet[Notice]:
    return route.notices.filter(channel=Channel.WEBHOOK, reason__in=[Reason.OPENED, Reason.FLAPPING])


def _as_it_stands(route: Route, incident: Incident, reason: Reason, also: Sequence[Finding] = ()) -> Message:
    """Each post replaces the one before it, so it tells of the whole incident."""
    members = Finding.objects.filter(pk__in=_members(route).filter(group=incident.key).values("finding"))
    causes = grouped({*members.defer("evidence"), *also})
    if not incident.key.startswith(DIGEST):
        causes = [Group([finding for cause in causes for finding in cause.findings])]
    return Message(reason, causes, incident=incident)


def _post(route: Route, message: Message, *, is_digest: bool = False) -> list[Delivery]:
    return outbox.queue(route, Channel.WEBHOOK, [message], is_digest=is_digest)


def follow(route: Route, now: float) -> None:
    """Queues what no finding's opening or end calls for. It looks without the write lock, and again under it."""
    for find, act in ((_deserted, _resolve), (_heeded, _acknowledge)):
        for keys in batches(list(find(route, now).values_list("pk", flat=True)), MOST_PER_WRITE):
            with writing():
                for incident in find(route, now).filter(pk__in=keys).select_related("route"):
                    act(incident.route, incident)
    if _is_resend_due(route, now):
        with writing():
            if _is_resend_due(route, now):
                route.deliveries.filter(reason=Reason.RESENT).delete()  # only the last is kept
                _post(route, Message(Reason.RESENT))


def _deserted(route: Route, now: float) -> QuerySet[Incident]:
    waiting = route.deliveries.filter(channel=Channel.WEBHOOK, state=State.PENDING)
    unheld = route.incidents.filter(Q(held_until=None) | Q(held_until__lte=now))
    return unheld.exclude(key__in=_members(route).values("group")).exclude(key__in=waiting.values("incident"))


def _resolve(route: Route, incident: Incident) -> None:
    if incident.labels["kind"] == "test":
        message = Message(Reason.CLEARED, incident=incident, note="The test is over.")
    else:
        message = Message(Reason.ENDED, incident=incident, note=incident.uncured or _CALMED)
    if not route.enabled:
        outbox.queue_parting(route, [message])
    elif incident.last_post_id:  # else the receiver refused it
        _post(route, message)
    incident.delete()


def _heeded(route: Route, _now: float) -> QuerySet[Incident]:
    """Those in which each cause has an acknowledged finding. Only a digest has several causes."""
    if not FORMATS[route.webhook_format].acknowledges:
        return Incident.objects.none()
    unheeded = route.incidents.filter(is_acknowledged=False, last_post__isnull=False)
    members = _members(route).filter(finding__state=Finding.State.OPEN, group__in=unheeded.values("key"))
    is_heeded = Q(finding__acknowledged_at__isnull=False)
    causes = Count("finding__group", distinct=True), Count("finding__group", distinct=True, filter=is_heeded)
    tallies = members.order_by().values("group").annotate(left=causes[0] - causes[1])
    return unheeded.filter(key__in=tallies.filter(left=0).values("group"))


def _acknowledge(route: Route, incident: Incident) -> None:
    members = _members(route).filter(group=incident.key).exclude(finding__acknowledged_by="")
    names = sorted(set(members.values_list("finding__acknowledged_by", flat=True)))
    _post(route, Message(Reason.ACKNOWLEDGED, incident=incident, note=f"Acknowledged by {', '.join(names)}."))
    incident.is_acknowledged = True
    incident.save(update_fields=["is_acknowledged"])


def _is_resend_due(route: Route, now: float) -> bool:
    if not (route.enabled and (period := FORMATS[route.webhook_format].resend_seconds)):
        return False
    if not route.incidents.filter(last_post__queued_uptime__lte=now - period).exists():
        return False
    resends = route.deliveries.filter(channel=Channel.WEBHOOK, reason=Reason.RESENT)
    return not resends.filter(Q(state=State.PENDING) | Q(queued_uptime__gt=now - period)).exists()


def withdraw(former: Route, why: str) -> None:
    """Within `writing`, with the route as it was. Its receiver will hear no more, so what it holds is resolved now.

    Findings that are still open are then news again, for whichever receiver the route has next.
    """
    waiting = former.deliveries.filter(channel=Channel.WEBHOOK, state=State.PENDING, only_for="")
    tried = Exists(waiting.filter(incident=OuterRef("key"), attempts__gt=0))  # it may have arrived
    note = f"Nothing was cured. {why} Trimtab still shows whatever is open."
    held = former.incidents.filter(Q(last_post__isnull=False) | tried)
    outbox.queue_parting(
        former,
        [Message(Reason.ENDED, incident=incident, note=note) for incident in held],
        taking=waiting.filter(reason__in=[Reason.CLEARED, Reason.ENDED]),
        not_before=waiting.aggregate(last=Max("next_attempt"))["last"] or 0,  # a trigger may be on the wire
    )
    former.incidents.all().delete()
