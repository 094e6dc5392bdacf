"""The JSON body of a webhook post. Fields may be added; any other change needs a new version."""

import json
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from apps.alerts.message import MOST_LISTED, Message
from apps.alerts.models import Route
from apps.findings.models import Finding

VERSION = 1


def payload(route: Route, message: Message, title: str) -> str:
    group = message.group
    findings = group.findings if group else []
    data = {
        "route": route.name,
        "title": title,
        "severity": group.severity if group else None,
        "group": message.key or None,
        "url": settings.PUBLIC_URL + (group.url if group else reverse("routes")),
        "count": len(findings),
        "still_open": message.still_open,
        "findings": [_described(finding) for finding in findings[:MOST_LISTED]],
    }
    event = {"version": VERSION, "type": f"alert.{message.reason}", "timestamp": _time(timezone.now()), "data": data}
    return json.dumps(event, indent=2)


def _described(finding: Finding) -> dict[str, Any]:
    plain = ("id", "kind", "severity", "state", "host", "subject", "environment", "cause", "remedy", "resolution")
    return {
        **{name: getattr(finding, name) for name in plain},
        "opened_at": _time(finding.opened_at),
        "resolved_at": finding.resolved_at and _time(finding.resolved_at),
        "url": settings.PUBLIC_URL + finding.get_absolute_url(),
    }


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
