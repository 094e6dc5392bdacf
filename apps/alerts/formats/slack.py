"""Slack's incoming webhooks, in Block Kit. A post cannot be changed later, so an ending is a message of its own."""

import html
import json
import re
from typing import Any

from apps.alerts.formats import wording
from apps.alerts.formats.base import Format
from apps.alerts.message import Message
from apps.alerts.models import Route

LONGEST_HEADER, LONGEST_TEXT = 150, 3000
_LABELS = {
    "ended": "How it ended",
    "cause": "Cause",
    "cure": "Cure",
    "findings": "All with this cause",
    "causes": "Causes",
    "changes": "What changed just before",
}


class Slack(Format):
    name = "Slack"
    final_statuses = {400, 403, 404, 410}
    hints = {
        403: "The workspace does not allow this webhook, or its URL is wrong.",
        404: "The webhook or its channel no longer exists.",
        410: "The channel is archived.",
    }
    spacing = 1.0

    def body(self, route: Route, message: Message) -> str:
        headline, (label, url) = wording.headline(route, message), wording.link(message)
        blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(headline, LONGEST_HEADER)}]
        labels = _LABELS if message.has_cure else _LABELS | {"cause": "It was"}
        for name, text in wording.sections(message).items():
            if name in labels:
                blocks.append({"type": "context", "elements": [_markup(f"*{labels[name]}*")]})
            blocks.append({"type": "section", "text": _plain(text, LONGEST_TEXT)})
        blocks.append({"type": "section", "text": _markup(f"<{html.escape(url, quote=False)}|{label}>")})
        blocks.append({"type": "context", "elements": [_plain(f"Sent by the alert route {route}", LONGEST_TEXT)]})
        post = {"text": _escaped(headline, LONGEST_TEXT), "mrkdwn": False, "unfurl_links": False, "blocks": blocks}
        return json.dumps(post, indent=2)


def _plain(text: str, longest: int) -> dict[str, Any]:
    """For all that users wrote. Slack's markup has no way to escape a `*`, a `_` or a backtick."""
    return {"type": "plain_text", "text": _escaped(text, longest), "emoji": False}


def _markup(text: str) -> dict[str, Any]:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _escaped(text: str, longest: int) -> str:
    """Else a service named `<!channel>` would ping everyone. The cut leaves no half of an entity."""
    return re.sub(r"&\w*…$", "…", wording.clip(html.escape(text, quote=False), longest))
