"""Trimtab's own webhook format: JSON, signed by version 1.0.0 of the Standard Webhooks specification.

Fields and types may be added; any other change needs a new version.
"""

import base64
import hmac
import json
import secrets
from typing import Any

from django.conf import settings
from django.utils import timezone

from apps.alerts.formats.base import Format, timestamp
from apps.alerts.message import MOST_LISTED, Message
from apps.alerts.models import Delivery, Reason, Receiver, Route
from apps.findings.groups import Group
from apps.findings.models import Finding

VERSION = 1
_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)
SECRET_RULE = f"{_PREFIX} and then 24 to 64 random bytes in base64"


class Trimtab(Format):
    name = "webhook"
    final_statuses = {400, 410, 413, 422}  # a wrong address or secret can be put right
    never_digested = frozenset({Reason.CLEARED, Reason.ENDED, Reason.REMINDER})  # each refers to one earlier post

    def body(self, route: Route, message: Message) -> str:
        return json.dumps(_event(route, message), indent=2)

    def headers(self, receiver: Receiver, delivery: Delivery) -> dict[str, str]:
        now = int(timezone.now().timestamp())
        return signed_headers(receiver.secret, f"msg_{delivery.message_id.hex}", now, delivery.text.encode())


def _event(route: Route, message: Message) -> dict[str, Any]:
    findings = message.findings
    data = {
        "route": route.name,
        "title": message.title(route),
        "severity": message.severity,
        "group": message.key or None,
        "url": settings.PUBLIC_URL + message.url,
        "cure_url": settings.PUBLIC_URL + message.cure_url,
        "count": len(findings),
        "still_open": message.still_open,
        "findings": [_described(finding) for finding in findings[:MOST_LISTED]],
        "causes": [_summary(cause) for cause in message.causes],
        "changes": [
            {"at": timestamp(each.at), "kind": each.kind, "text": each.text, "url": settings.PUBLIC_URL + each.url}
            for each in message.changes
        ],
    }
    return {"version": VERSION, "type": f"alert.{message.reason}", "timestamp": timestamp(timezone.now()), "data": data}


def _summary(cause: Group) -> dict[str, Any]:
    url = settings.PUBLIC_URL + cause.url
    return {"title": cause.title, "severity": cause.severity, "count": len(cause.findings), "url": url}


def _described(finding: Finding) -> dict[str, Any]:
    plain = ("id", "kind", "severity", "state", "host", "subject", "environment", "cause", "remedy", "resolution")
    return {
        **{name: getattr(finding, name) for name in plain},
        "cured": finding.cured,
        "opened_at": timestamp(finding.opened_at),
        "resolved_at": finding.resolved_at and timestamp(finding.resolved_at),
        "url": settings.PUBLIC_URL + finding.get_absolute_url(),
    }


def signed_headers(secret: str, message_id: str, now: int, content: bytes) -> dict[str, str]:
    signature = hmac.digest(_key(secret), f"{message_id}.{now}.".encode() + content, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def is_secret(text: str) -> bool:
    try:
        return text.startswith(_PREFIX) and len(_key(text)) in _KEY_BYTES
    except ValueError:
        return False


def _key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(_PREFIX), validate=True)
