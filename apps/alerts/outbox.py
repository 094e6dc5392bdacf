"""Queues deliveries, and ends those that their route no longer wants, which would otherwise wait for ever."""

from collections.abc import Sequence

from apps.alerts import channels, notices
from apps.alerts.channels import NOTIFIERS
from apps.alerts.message import Message
from apps.alerts.models import DELIVERIES_TOPIC, Channel, Delivery, Reason, Route
from apps.core import clocks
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
    waiting = route.deliveries.filter(state=State.PENDING).order_by()
    for sort in list(waiting.values("channel", "reason", "only_for").distinct()):
        if why := why_unwanted(route, **sort):
            dropped = waiting.filter(**sort)
            messages = set(dropped.values_list("message_id", flat=True))
            dropped.update(state=State.FAILED, error=why)
            for message in messages:
                notices.note_failed(sort["channel"], message)
    route.notices.exclude(channel__in=channels.of(route)).delete()
    for notifier in NOTIFIERS.values():
        notifier.route_changed(route)
    notices.cut_pauses_short(route.notices.all())


def drop_all(route: Route) -> None:
    """Before the route is deleted."""
    route.deliveries.filter(state=State.PENDING).update(state=State.FAILED, error=DELETED)
