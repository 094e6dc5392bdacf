"""Real Alertmanager, and stand-ins for Slack and PagerDuty that refuse whatever their published documents rule out."""

import html
import json
import re
import time
from dataclasses import dataclass, field
from datetime import datetime
from urllib.request import urlopen

from tests.support.programs import Process, free_port, is_listening, program
from tests.support.receiver import Receiver
from tests.support.waiting import until


class _StandIn(Receiver):
    """`refusals` has what it found wrong. While `outage` is a status and headers, it answers with those."""

    def __init__(self):
        super().__init__()
        self.refusals, self.outage, self.arrivals = [], None, []

    def answer(self, call):
        if self.outage:
            return self.outage
        try:
            assert call.headers["content-type"] == "application/json"
            status = self.take(call)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            self.refusals.append((repr(error), call.body[:2000]))
            return 400, {}
        self.arrivals.append(time.monotonic())
        return status, {}


def _fits(text, longest):
    return isinstance(text, str) and 0 < len(text) <= longest


@dataclass
class SlackMessage:
    text: str = ""  # as a reader sees it
    links: list = field(default_factory=list)
    mentions: list = field(default_factory=list)

    def read(self, text, is_markup):
        assert not re.search(r"&(?!amp;|lt;|gt;)", text), "a bare ampersand"
        for control in re.findall(r"<(.*?)>", text):
            (self.mentions if control[0] in "!@#" else self.links).append(html.unescape(control.partition("|")[0]))
        text = re.sub(r"<[^>|]*\|?(.*?)>", r"\1", text)
        assert not re.search("[<>]", text), "a bare angle bracket"
        self.text += html.unescape(re.sub(r"([*_~`])(.+?)\1", r"\2", text) if is_markup else text) + "\n"


class Slack(_StandIn):
    """An incoming webhook, with the three sorts of block that Trimtab uses."""

    def __init__(self):
        super().__init__()
        self.messages = []

    def take(self, call):
        post, message = call.event, SlackMessage()
        assert post.keys() <= {"text", "blocks", "mrkdwn", "unfurl_links", "unfurl_media"}
        assert _fits(post["text"], 4000)
        assert 0 < len(post["blocks"]) <= 50
        message.read(post["text"], post.get("mrkdwn", True))
        for block in post["blocks"]:
            longest, holder = {"header": (150, "text"), "section": (3000, "text"), "context": (3000, "elements")}[
                block["type"]
            ]
            assert block.keys() == {"type", holder}
            texts = block["elements"] if holder == "elements" else [block["text"]]
            assert 0 < len(texts) <= 10
            for each in texts:
                assert each.keys() <= {"type", "text", {"plain_text": "emoji", "mrkdwn": "verbatim"}[each["type"]]}
                assert _fits(each["text"], longest)
                assert block["type"] != "header" or each["type"] == "plain_text"
                message.read(each["text"], each["type"] == "mrkdwn")
        self.messages.append(message)
        return 200


@dataclass
class PagerDutyIncident:
    identity: tuple
    events: list
    state: str = "triggered"

    @property
    def summary(self):
        return self.events[-1]["payload"]["summary"]

    @property
    def details(self):
        return self.events[-1]["payload"]["custom_details"]


class PagerDuty(_StandIn):
    """The Events API v2. As there, an event for no open incident of that routing key is taken and dropped."""

    def __init__(self):
        super().__init__()
        self.incidents = []

    @property
    def states(self):
        return [incident.state for incident in self.incidents]

    def take(self, call):
        event = call.event
        assert len(call.body) <= 512_000
        known = {"routing_key", "event_action", "dedup_key", "payload", "client", "client_url", "links", "images"}
        assert event.keys() <= known
        assert len(event["routing_key"]) == 32
        assert _fits(event["dedup_key"], 255)
        assert all(
            link.keys() <= {"href", "text"} and link["href"].startswith("http") for link in event.get("links", ())
        )
        state = {"trigger": None, "acknowledge": "acknowledged", "resolve": "resolved"}[event["event_action"]]
        if state is None or "payload" in event:
            self._check(event["payload"])
        identity = event["routing_key"], event["dedup_key"]
        if incident := next((i for i in self.incidents if i.identity == identity and i.state != "resolved"), None):
            incident.events.append(event)
            incident.state = state or incident.state
        elif state is None:
            self.incidents.append(PagerDutyIncident(identity, [event]))
        return 202

    def _check(self, payload):
        texts = {"summary", "source", "severity", "timestamp", "component", "group", "class"}
        assert all(isinstance(payload[name], str) for name in payload.keys() & texts)
        assert payload.keys() <= {*texts, "custom_details"}
        assert _fits(payload["summary"], 1024)
        assert payload["source"]
        assert payload["severity"] in ("critical", "error", "warning", "info")
        assert isinstance(payload.get("custom_details", {}), dict)
        assert "timestamp" not in payload or datetime.fromisoformat(payload["timestamp"]).tzinfo


class Alertmanager:
    """It passes each alert on to `pager` at once, and again when it resolves."""

    def __init__(self, folder, pager):
        self._port, self._pager = free_port(), pager
        self.url = f"http://127.0.0.1:{self._port}/api/v2/alerts"
        config = {
            "route": {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "100ms"},
            "receivers": [{"name": "pager", "webhook_configs": [{"url": pager.url, "send_resolved": True}]}],
        }
        (folder / "alertmanager.yml").write_text(json.dumps(config))
        command = [program("prometheus-alertmanager", "prometheus-alertmanager"), "--cluster.listen-address="]
        command += [f"--web.listen-address=127.0.0.1:{self._port}", f"--config.file={folder}/alertmanager.yml"]
        self._process = Process([*command, f"--storage.path={folder}/alertmanager"], folder / "alertmanager.log")

    def __enter__(self):
        self._process.start()
        until(lambda: is_listening(self._port) or not self._process.running)
        assert self._process.running, self._process.output()
        return self

    def __exit__(self, *_):
        self._process.stop()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def firing(self):
        with urlopen(self.url, timeout=30) as answer:
            return json.load(answer)

    def passed_on(self, status):
        return [alert for call in self._pager.calls for alert in call.event["alerts"] if alert["status"] == status]
