"""PagerDuty's Events API v2."""

import json
from collections.abc import Iterator

from django.conf import settings

from apps.alerts.formats import wording
from apps.alerts.formats.base import Format, timestamp
from apps.alerts.message import Message
from apps.alerts.models import Delivery, Reason, Receiver, Route

_ACTIONS = {Reason.ACKNOWLEDGED: "acknowledge", Reason.CLEARED: "resolve", Reason.ENDED: "resolve"}
_FIELDS = {"source": "host", "component": "service", "group": "environment", "class": "kind"}  # from these labels


class PagerDuty(Format):
    name = "PagerDuty"
    final_statuses = {400}
    hints = {400: "Check the routing key."}
    spacing = 0.5  # 120 a minute
    keeps_incidents = acknowledges = True
    most_waiting = 20

    def body(self, route: Route, message: Message) -> str:
        assert message.incident
        labels, (label, url) = message.incident.labels, wording.link(message)
        payload = {
            "summary": wording.headline(route, message),
            "severity": labels["severity"],
            "source": "Trimtab",
            **{field: labels[name] for field, name in _FIELDS.items() if name in labels},
            "timestamp": timestamp(message.incident.since),
            "custom_details": wording.sections(message),
        }
        changes = [{"href": settings.PUBLIC_URL + each.url, "text": each.text} for each in message.changes if each.url]
        event = {
            "event_action": _ACTIONS.get(message.reason, "trigger"),
            "dedup_key": f"trimtab-{message.incident.key}",
            "payload": payload,
            "client": "Trimtab",
            "client_url": url,
            "links": [{"href": url, "text": label}, *changes],
        }
        return json.dumps(event, indent=2)

    def posts(self, receiver: Receiver, delivery: Delivery) -> Iterator[bytes]:
        yield json.dumps({"routing_key": receiver.routing_key, **json.loads(delivery.text)}).encode()
