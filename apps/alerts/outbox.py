"""Queues deliveries, and ends those that their route no longer wants, which would otherwise wait for ever."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict

from django.db.models import QuerySet

from apps.alerts import channels, notices
from apps.alerts.channels import NOTIFIERS
from apps.alerts.message import Message
from apps.alerts.models import DELIVERIES_TOPIC, PARTING, Channel, Delivery, Reason, Route
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import touch
from trimtab_agent.shared.text import one_line

LONGEST_SUBJECT = 180
State = Delivery.State
DELETED = "The route was deleted before this could be sent."


def queue(route: Route, channel: Channel, messages: Sequence[Message], *, is_digest: bool = False) -> list[Delivery]:
    touch(DELIVERIES_TOPIC)
    deliveries, now = [_compose(route, channel, message) for message in messages], clocks.uptime()
    for delivery in deliveries:
        delivery.queued_uptime, delivery.next_attempt, delivery.is_digest = now, now, is_digest
    return Delivery.objects.bulk_create(deliveries)


def queue_parting(
    route: Route, messages: Sequence[Message], *, taking: QuerySet[Delivery] | None = None, not_before: float = 0
) -> None:
    """For a receiver that the route is leaving. They wait in a line of their own, along with those in `taking`."""
    own = {"only_for": PARTING + secrets.token_hex(4), "sealed_receiver": asdict(route.receiver)}
    deliveries = [*(taking or ()), *queue(route, Channel.WEBHOOK, messages)]
    for batch in batches([each.pk for each in deliveries], 500):
        Delivery.objects.filter(pk__in=batch).update(**own, next_attempt=not_before, queued_uptime=clocks.uptime())


def _compose(route: Route, channel: Channel, message: Message) -> Delivery:
    delivery = NOTIFIERS[channel].render(route, message)
    delivery.route, delivery.channel, delivery.reason = route, channel, message.reason
    delivery.message_id, delivery.follows = message.id, sorted(map(str, message.follows))
    # A name that looks like an encoded word would be decoded by the reader's mail program.
    subject = one_line(f"[Trimtab] {message.state}: {message.title(route)}").replace("=?", "= ?")
    delivery.subject = subject[:LONGEST_SUBJECT]
    return delivery


def why_unwanted(route: Route | None, channel: str, reason: str, only_for: str) -> str:
    if route is None:
        return DELETED
    notifier = NOTIFIERS[channel]
    if not notifier.is_on(route):
        return notifier.removed
    if only_for and only_for not in route.recipients:
        return f"{only_for} was removed from the route before this could be sent."
    if not route.enabled and (reason != Reason.TEST or notifier.why_unusable()):
        return "The route was switched off before this could be sent."
    return ""


def drop_unwanted(route: Route) -> None:
    """Within `writing`, once the route has changed."""
    waiting = _waiting(route)
    for sort in list(waiting.values("channel", "reason", "only_for").distinct()):
        if why := why_unwanted(route, **sort):
            _drop(waiting.filter(**sort), why)
    route.notices.exclude(channel__in=channels.of(route)).delete()
    for notifier in NOTIFIERS.values():
        notifier.route_changed(route)
    notices.cut_pauses_short(route.notices.all())


def start_webhook_afresh(route: Route, why: str) -> None:
    """What waits was not meant for the webhook's next receiver, which has heard of nothing that is open."""
    _drop(_waiting(route).filter(channel=Channel.WEBHOOK), why)
    route.notices.filter(channel=Channel.WEBHOOK).exclude(reason=Reason.ENDED).delete()


def _waiting(route: Route) -> QuerySet[Delivery]:
    return route.deliveries.filter(state=State.PENDING).exclude(only_for__startswith=PARTING).order_by()


def _drop(deliveries: QuerySet[Delivery], why: str) -> None:
    messages = set(deliveries.values_list("channel", "message_id"))
    deliveries.update(state=State.FAILED, error=why)
    for channel, message in messages:
        notices.note_failed(channel, message)


def drop_all(route: Route) -> None:
    """Before the route is deleted."""
    _waiting(route).update(state=State.FAILED, error=DELETED)
