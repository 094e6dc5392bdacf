"""Writes a mail, as text and as HTML, and puts it in the queue."""

from collections.abc import Sequence

from django.conf import settings
from django.template.loader import render_to_string

from apps.alerts.models import Delivery, Reason, Route
from apps.core.jobs import nudge
from apps.findings.groups import Group
from apps.findings.models import Finding
from trimtab_agent.shared.text import one_line

MOST_LISTED = 25
LONGEST_SUBJECT = 180


def queue_mail(
    route: Route, reason: Reason, group: Group | None = None, still_open: Sequence[Finding] = ()
) -> Delivery:
    state, title = _headline(route, reason, group)
    members = group.findings if group and len(group.findings) > 1 else []
    context = {
        "base_url": settings.PUBLIC_URL,
        "route": route,
        "reason": reason.value,
        "state": state,
        "title": title,
        "group": group,
        "members": members[:MOST_LISTED],
        "unlisted": max(0, len(members) - MOST_LISTED),
        "still_open": len(still_open),
    }
    # A name that looks like an encoded word would be decoded by the reader's mail program.
    subject = one_line(f"[Trimtab] {state}: {title}").replace("=?", "= ?")[:LONGEST_SUBJECT]
    nudge("apps.alerts.tasks.send_mail")
    return Delivery.objects.create(
        route=route,
        reason=reason,
        recipients=route.recipients,
        subject=subject,
        text=render_to_string("alerts/mail.txt", context),
        html=render_to_string("alerts/mail.html", context),
    )


def _headline(route: Route, reason: Reason, group: Group | None) -> tuple[str, str]:
    if group is None:
        return "TEST", f"The route {route} works"
    state = {Reason.OPENED: group.severity, Reason.REMINDER: f"still {group.severity}"}.get(reason, reason.value)
    count = f" ({len(group.findings)} findings)" if len(group.findings) > 1 else ""
    return state.upper(), group.title + count
