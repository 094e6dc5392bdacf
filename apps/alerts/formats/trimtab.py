"""The JSON body of a webhook post. Fields and types may be added; any other change needs a new version."""

import json
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from apps.alerts.message import MOST_LISTED, Message
from apps.alerts.models import Route
from apps.findings.groups import Group
from apps.findings.models import Finding

VERSION = 1


def payload(route: Route, message: Message, title: str) -> str:
    findings = message.findings
    data = {
        "route": route.name,
        "title": title,
        "severity": message.severity,
        "group": message.key or None,
        "url": settings.PUBLIC_URL + message.url,
        "count": len(findings),
        "still_open": message.still_open,
        "findings": [_described(finding) for finding in findings[:MOST_LISTED]],
        "causes": [_summary(cause) for cause in message.causes],
    }
    event = {"version": VERSION, "type": f"alert.{message.reason}", "timestamp": _time(timezone.now()), "data": data}
    return json.dumps(event, indent=2)


def _summary(cause: Group) -> dict[str, Any]:
    url = settings.PUBLIC_URL + cause.url
    return {"title": cause.title, "severity": cause.severity, "count": len(cause.findings), "url": url}


def _described(finding: Finding) -> dict[str, Any]:
    plain = ("id", "kind", "severity", "state", "host", "subject", "environment", "cause", "remedy", "resolution")
    return {
        **{name: getattr(finding, name) for name in plain},
        "cured": finding.cured,
        "opened_at": _time(finding.opened_at),
        "resolved_at": finding.resolved_at and _time(finding.resolved_at),
        "url": settings.PUBLIC_URL + finding.get_absolute_url(),
    }


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
