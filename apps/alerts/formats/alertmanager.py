"""Version 2 of Alertmanager's API. An alert is known by its labels, and kept only in Alertmanager's memory."""

import json
import re
from collections.abc import Iterator
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from apps.alerts.formats import wording
from apps.alerts.formats.base import Format, timestamp
from apps.alerts.message import Message
from apps.alerts.models import Delivery, Incident, Reason, Receiver, Route
from apps.core.batches import batches

# With no end, an alert would resolve five minutes after Trimtab went away, which is no recovery.
LEASE = timedelta(days=1)
# Alertmanager ignores an end that is still ahead by its own clock, and keeps the lease.
CLOCK_SKEW = timedelta(seconds=30)
MOST_PER_POST = 32
_WRONG_PATH = "The URL must end in /api/v2/alerts."


class Alertmanager(Format):
    name = "Alertmanager"
    final_statuses = {400, 413, 422}
    hints = {404: _WRONG_PATH, 405: _WRONG_PATH, 410: _WRONG_PATH}
    keeps_incidents = True
    resend_seconds = 30

    def body(self, route: Route, message: Message) -> str:
        if message.reason == Reason.RESENT:
            return "The last post of each open incident, as of the try."
        assert message.incident
        incident, (_, url) = message.incident, wording.link(message)
        labels = {re.sub(r"\W", "_", name, flags=re.ASCII): value for name, value in incident.labels.items()}
        sections = wording.sections(message)
        annotations = {
            "summary": wording.headline(route, message),
            "description": "\n\n".join(sections.values()),  # stock templates show only this and the summary
            **sections,
        }
        if len(message.causes) == 1:
            annotations["runbook_url"] = settings.PUBLIC_URL + message.causes[0].lead.runbook_url
        alert = {
            "labels": {"alertname": labels.pop("kind"), "source": "trimtab", "incident": incident.key, **labels},
            "annotations": annotations,
            "generatorURL": url,
            "startsAt": timestamp(incident.since),
        }
        if message.is_ending:
            ended = timezone.now() - CLOCK_SKEW
            alert |= {"startsAt": timestamp(min(incident.since, ended)), "endsAt": timestamp(ended)}
        return json.dumps([alert], indent=2)

    def posts(self, receiver: Receiver, delivery: Delivery) -> Iterator[bytes]:
        texts = [delivery.text]
        if delivery.reason == Reason.RESENT:
            incidents = Incident.objects.filter(route=delivery.route_id, last_post__isnull=False)
            texts = list(incidents.order_by("pk").values_list("last_post__text", flat=True))
        lease = {"endsAt": timestamp(timezone.now() + LEASE)}
        for batch in batches(texts, MOST_PER_POST):
            yield json.dumps([lease | alert for text in batch for alert in json.loads(text)]).encode()
