"""Keeps PagerDuty's and Alertmanager's incidents in step with the findings: one for each cause, and none for ever.

An incident's members are the notices that have its key as their group. It is resolved once it has none, whatever
took the last one away.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.alerts import notices, outbox
from apps.alerts.formats import FORMATS
from apps.alerts.message import Message, digest
from apps.alerts.models import Channel, Delivery, Incident, Notice, Reason, Route
from apps.core.batches import batches
from apps.core.changes import writing
from apps.findings.groups import Group, grouped
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Quiet

State = Delivery.State
# What is over before it is posted stays open this long, or no phone would ring.
TEST_HOLD, VANISHED_HOLD = 60, 900
MOST_PER_WRITE = 50
_CALMED = "It has stopped coming and going. Trimtab alerts again if it stays."
_ESCALATED = "It became critical, and went on as a new incident."
_SILENCED = "Muted or silenced in Trimtab. It pages again if it outlasts that."
_UNSILENCED = "It is no longer muted or silenced, and went on as a new incident."
_ENDINGS = (Reason.CLEARED, Reason.ENDED)


def are_kept(route: Route, channel: str = Channel.WEBHOOK) -> bool:
    return channel == Channel.WEBHOOK and route.has_webhook and FORMATS[route.webhook_format].keeps_incidents


def room(route: Route, reasons: Collection[Reason]) -> int:
    """How many more posts of this sort may wait. The rest are chosen when there is room, so the worst go first."""
    return max(0, FORMATS[route.webhook_format].most_waiting - _waiting(route).filter(reason__in=reasons).count())


def tell(route: Route, messages: Sequence[Message], now: float) -> None:
    """Within `writing`. Queues what these messages, all of one sort, mean for the route's incidents."""
    if messages[0].reason in (Reason.OPENED, Reason.FLAPPING):
        _open_or_join(route, messages, now)
        return
    known = route.incidents.in_bulk([message.key for message in messages], field_name="key")
    for message in messages:
        if message.is_ending:
            _leave(route, known[message.key], message)
        else:
            notices.note_queued(route, Channel.WEBHOOK, [message], now)
            _post(route, _as_it_stands(route, known[message.key], message))


def open_test(route: Route) -> list[Delivery]:
    incident = _create(route, Message(Reason.TEST, key="test"), TEST_HOLD)
    return _post(route, Message(Reason.TEST, incident=incident))


def _open_or_join(route: Route, messages: Sequence[Message], now: float) -> None:
    """A cause's incident is found through its members, since their group may have changed."""
    told = _members(route).filter(finding__group__in=[message.key for message in messages])
    rows = told.order_by("-finding__severity", "-pk").values_list("finding__group", "finding__severity", "group")
    worst = {cause: (severity, key) for cause, severity, key in rows}
    joining, new = defaultdict(list), []
    for message in messages:
        if (known := worst.get(message.key)) and known[0] <= message.causes[0].severity:
            joining[known[1]].append(message)
        else:
            new.append(message)
    for key, incident in route.incidents.in_bulk(list(joining), field_name="key").items():
        _admit(route, incident, digest(joining[key]), now)
    for message in new:
        has_only_vanished = message.reason == Reason.OPENED and not any(each.is_open for each in message.findings)
        incident = _create(route, message, VANISHED_HOLD if has_only_vanished else 0)
        if message.key in worst:  # as a warning. A receiver does not page again for an incident that it has
            outgrown = _members(route).filter(finding__group=message.key)
            route.incidents.filter(key__in=outgrown.values("group")).update(uncured=_ESCALATED)
            outgrown.update(group=incident.key)
        _admit(route, incident, message, now)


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
    """Those that all its findings have in common, but for a service that is down because of the others.

    That one has no host, and whether it opens before the incident or after must not decide the labels.
    """
    findings = [each for each in message.findings if each.kind != Kind.SERVICE_DOWN] or message.findings
    places = [
        {"host": each.host, "service": each.service, "environment": each.environment}
        | {f"label_{key}": value for key, value in each.labels.items()}
        for each in findings
    ] or [{}]
    shared = {key: value for key, value in places[0].items() if value and all(p.get(key) == value for p in places)}
    kind = message.causes[0].lead.kind if message.causes else "test"
    return {"kind": kind, "severity": message.severity or route.severity, "route": route.name, **shared}


def _admit(route: Route, incident: Incident, message: Message, now: float) -> None:
    notices.note_queued(route, Channel.WEBHOOK, [replace(message, key=incident.key)], now)
    vanished = [each for each in message.findings if each.resolution] if message.reason == Reason.OPENED else []
    _note_uncured(incident, vanished)
    _post(route, _as_it_stands(route, incident, message, also=vanished))


def _leave(route: Route, incident: Incident, message: Message) -> None:
    members = _members(route).filter(group=incident.key)
    members.filter(reason=Reason.OPENED, finding__in=message.findings).delete()
    _note_uncured(incident, message.findings)
    if not members.exists():
        is_said = _first_uncured(message.findings) is not None
        reason = Reason.ENDED if incident.uncured else message.reason
        _post(route, Message(reason, message.causes, incident=incident, note="" if is_said else incident.uncured))
        incident.delete()
    elif FORMATS[route.webhook_format].resend_seconds:  # or it would go on being sent the cause of what has ended
        reason = Reason.REMINDER if members.filter(reason=Reason.OPENED).exists() else Reason.FLAPPING
        _post(route, _as_it_stands(route, incident, replace(message, reason=reason)))


def _first_uncured(findings: Sequence[Finding]) -> Finding | None:
    """After a halt, it is the findings of its harm that show whether the remedy has worked."""
    return next((each for each in findings if each.resolution and not each.ends_by_remedy), None)


def _note_uncured(incident: Incident, findings: Sequence[Finding]) -> None:
    if uncured := _first_uncured(findings):
        incident.uncured = f"{uncured}. {uncured.resolution}"
        incident.save(update_fields=["uncured"])


def _members(route: Route) -> QuerySet[Notice]:
    return route.notices.filter(channel=Channel.WEBHOOK, reason__in=[Reason.OPENED, Reason.FLAPPING])


def _waiting(route: Route) -> QuerySet[Delivery]:
    return route.deliveries.filter(channel=Channel.WEBHOOK, state=State.PENDING, only_for="")


def _as_it_stands(route: Route, incident: Incident, news: Message, also: Sequence[Finding] = ()) -> Message:
    """Each post replaces the one before it, so it tells of the whole incident."""
    members = Finding.objects.filter(pk__in=_members(route).filter(group=incident.key).values("finding"))
    whole = Group([finding for cause in grouped({*members.defer("evidence"), *also}) for finding in cause.findings])
    return Message(news.reason, [whole], id=news.id, incident=incident, changes_of=news.changes_of)


def _post(route: Route, message: Message) -> list[Delivery]:
    return outbox.queue(route, Channel.WEBHOOK, [message])


def follow(route: Route, now: float, quiet: Quiet) -> None:
    """Queues what no finding's opening or end calls for."""
    _for_each(route, partial(_deserted, now=now), _resolve, _ENDINGS)
    if FORMATS[route.webhook_format].acknowledges:
        _for_each(route, _heeded, _acknowledge, [Reason.ACKNOWLEDGED])
        _for_each(route, partial(_fallen_quiet, quiet=quiet), _silence, [Reason.ACKNOWLEDGED])
        _for_each(route, partial(_loud_again, quiet=quiet), _disband, [])
    if _is_resend_due(route, now):
        with writing():
            if _is_resend_due(route, now):
                route.deliveries.filter(reason=Reason.RESENT).delete()  # only the last is kept
                _post(route, Message(Reason.RESENT))


def _for_each(
    route: Route,
    find: Callable[[Route, QuerySet[Incident]], QuerySet[Incident]],
    act: Callable[[Route, Incident], None],
    posts: Collection[Reason],
) -> None:
    """It looks without the write lock, and again under it."""
    if not (found := list(find(route, route.incidents.order_by("pk")).values_list("pk", flat=True))):
        return
    for keys in batches(found[: room(route, posts)], MOST_PER_WRITE):
        with writing():
            for incident in find(route, Incident.objects.filter(pk__in=keys)).select_related("route"):
                act(incident.route, incident)


def _deserted(route: Route, among: QuerySet[Incident], now: float) -> QuerySet[Incident]:
    unheld = among.filter(Q(held_until=None) | Q(held_until__lte=now))
    return unheld.exclude(key__in=_members(route).values("group")).exclude(key__in=_waiting(route).values("incident"))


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


def _heeded(route: Route, among: QuerySet[Incident]) -> QuerySet[Incident]:
    heeded = _members(route).filter(finding__state=Finding.State.OPEN, finding__acknowledged_at__isnull=False)
    return among.filter(is_acknowledged=False, last_post__isnull=False, key__in=heeded.values("group"))


def _acknowledge(route: Route, incident: Incident) -> None:
    members = _members(route).filter(group=incident.key).exclude(finding__acknowledged_by="")
    names = sorted(set(members.values_list("finding__acknowledged_by", flat=True)))
    _post(route, Message(Reason.ACKNOWLEDGED, incident=incident, note=f"Acknowledged by {', '.join(names)}."))
    incident.is_acknowledged = True
    incident.save(update_fields=["is_acknowledged"])


def _fallen_quiet(route: Route, among: QuerySet[Incident], quiet: Quiet) -> QuerySet[Incident]:
    ringing = among.filter(is_acknowledged=False, is_silenced=False, last_post__isnull=False)
    if not (quiet.silences or quiet.maintained):  # as is usual, and then few findings need loading
        ringing = ringing.filter(
            key__in=_members(route).filter(finding__muted_until__gt=timezone.now()).values("group")
        )
    return among.filter(key__in=[key for key, is_loud in _loudness(route, ringing, quiet).items() if not is_loud])


def _loud_again(route: Route, among: QuerySet[Incident], quiet: Quiet) -> QuerySet[Incident]:
    silenced = among.filter(is_acknowledged=False, is_silenced=True)
    return among.filter(key__in=[key for key, is_loud in _loudness(route, silenced, quiet).items() if is_loud])


def _loudness(route: Route, among: QuerySet[Incident], quiet: Quiet) -> dict[str, bool]:
    """By the key of each that has something open or flapping: whether any of that is neither muted nor silenced."""
    is_live = Q(reason=Reason.FLAPPING) | Q(finding__state=Finding.State.OPEN)
    members = _members(route).filter(is_live, group__in=among.values("key")).select_related("finding")
    needed = (f"finding__{name}" for name in ("kind", "host", "spans", "environment", "labels", "muted_until"))
    is_loud: dict[str, bool] = {}
    for member in members.only("route", "group", *needed):
        is_loud[member.group] = is_loud.get(member.group) or not member.finding.is_quiet(quiet)
    return is_loud


def _silence(route: Route, incident: Incident) -> None:
    """Acknowledged and not resolved, since the fault is still there."""
    _post(route, Message(Reason.ACKNOWLEDGED, incident=incident, note=_SILENCED))
    incident.is_silenced = True
    incident.save(update_fields=["is_silenced"])


def _disband(route: Route, incident: Incident) -> None:
    """No event takes an acknowledgement back. So its findings become news again, and it is left to resolve."""
    _members(route).filter(group=incident.key).delete()
    incident.uncured = _UNSILENCED
    incident.save(update_fields=["uncured"])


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
    waiting = _waiting(former)
    tried = Exists(waiting.filter(incident=OuterRef("key"), attempts__gt=0))  # it may have arrived
    note = f"Nothing was cured. {why} Trimtab still shows whatever is open."
    held = former.incidents.filter(Q(last_post__isnull=False) | tried)
    outbox.queue_parting(
        former,
        [Message(Reason.ENDED, incident=incident, note=note) for incident in held],
        taking=waiting.filter(reason__in=_ENDINGS),
        not_before=waiting.aggregate(last=Max("next_attempt"))["last"] or 0,  # a trigger may be on the wire
    )
    former.incidents.all().delete()
