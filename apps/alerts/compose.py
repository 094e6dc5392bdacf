"""Writes messages out for a route's channel, and puts them in the queue."""

from collections.abc import Sequence

from django.conf import settings
from django.template.loader import render_to_string

from apps.alerts.formats.trimtab import payload
from apps.alerts.message import MOST_LISTED, Message
from apps.alerts.models import Channel, Delivery, Reason, Route
from apps.core import clocks
from apps.core.jobs import nudge
from trimtab_agent.shared.text import one_line

LONGEST_SUBJECT = 180


def queue(route: Route, channel: Channel, messages: Sequence[Message], *, is_digest: bool = False) -> list[Delivery]:
    nudge("apps.alerts.tasks.send_alerts")
    deliveries, now = [_compose(route, channel, message) for message in messages], clocks.uptime()
    for delivery in deliveries:
        delivery.queued_uptime, delivery.next_attempt, delivery.is_digest = now, now, is_digest
    return Delivery.objects.bulk_create(deliveries)


def _compose(route: Route, channel: Channel, message: Message) -> Delivery:
    state, title = _headline(route, message)
    # A name that looks like an encoded word would be decoded by the reader's mail program.
    subject = one_line(f"[Trimtab] {state}: {title}").replace("=?", "= ?")[:LONGEST_SUBJECT]
    delivery = Delivery(route=route, channel=channel, reason=message.reason, subject=subject, message_id=message.id)
    delivery.follows = sorted(map(str, message.follows))
    if channel == Channel.WEBHOOK:
        delivery.text = payload(route, message, title)
        return delivery
    group = message.causes[0] if len(message.causes) == 1 else None
    members = group.findings if group and len(group.findings) > 1 else []
    context = {
        "base_url": settings.PUBLIC_URL,
        "route": route,
        "reason": message.reason.value,
        "state": state,
        "title": title,
        "message": message,
        "group": group,
        "members": members[:MOST_LISTED],
        "unlisted": max(0, len(members) - MOST_LISTED),
        "most_listed": MOST_LISTED,
    }
    delivery.recipients = route.recipients
    delivery.text = render_to_string("alerts/mail.txt", context)
    delivery.html = render_to_string("alerts/mail.html", context)
    return delivery


def _headline(route: Route, message: Message) -> tuple[str, str]:
    reason, causes, severity = message.reason, message.causes, message.severity
    if severity is None:
        return "TEST", f"The route {route} works"
    state = {Reason.OPENED: severity, Reason.REMINDER: f"still {severity}"}.get(reason, reason.value)
    title = causes[0].title if len(causes) == 1 else f"Digest of {len(causes)} causes, led by {causes[0].title}"
    count = len(message.findings)
    tallies = [f"{count} findings"] * (count > 1) + [f"{message.still_open} more still open"] * bool(message.still_open)
    return state.upper(), title + (f" ({', '.join(tallies)})" if tallies else "")
