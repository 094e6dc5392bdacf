"""Writes messages out for a route's channels, and puts them in the queue."""

from collections.abc import Sequence

from django.conf import settings
from django.template.loader import render_to_string

from apps.alerts.message import MOST_LISTED, Message
from apps.alerts.models import Channel, Delivery, Reason, Route
from apps.alerts.payload import payload
from apps.core.jobs import nudge
from trimtab_agent.shared.text import one_line

LONGEST_SUBJECT = 180


def queue(route: Route, channels: Sequence[Channel], messages: Sequence[Message]) -> list[Delivery]:
    nudge("apps.alerts.tasks.send_alerts")
    return Delivery.objects.bulk_create(_compose(route, each, message) for message in messages for each in channels)


def _compose(route: Route, channel: Channel, message: Message) -> Delivery:
    state, title = _headline(route, message)
    # A name that looks like an encoded word would be decoded by the reader's mail program.
    subject = one_line(f"[Trimtab] {state}: {title}").replace("=?", "= ?")[:LONGEST_SUBJECT]
    delivery = Delivery(route=route, channel=channel, reason=message.reason, subject=subject, message_id=message.id)
    if channel == Channel.WEBHOOK:
        delivery.text = payload(route, message, title)
        return delivery
    members = message.group.findings if message.group and len(message.group.findings) > 1 else []
    context = {
        "base_url": settings.PUBLIC_URL,
        "route": route,
        "reason": message.reason.value,
        "state": state,
        "title": title,
        "group": message.group,
        "members": members[:MOST_LISTED],
        "unlisted": max(0, len(members) - MOST_LISTED),
        "still_open": message.still_open,
    }
    delivery.recipients = route.recipients
    delivery.text = render_to_string("alerts/mail.txt", context)
    delivery.html = render_to_string("alerts/mail.html", context)
    return delivery


def _headline(route: Route, message: Message) -> tuple[str, str]:
    reason, group = message.reason, message.group
    if group is None:
        return "TEST", f"The route {route} works"
    state = {Reason.OPENED: group.severity, Reason.REMINDER: f"still {group.severity}"}.get(reason, reason.value)
    count = f" ({len(group.findings)} findings)" if len(group.findings) > 1 else ""
    return state.upper(), group.title + count
