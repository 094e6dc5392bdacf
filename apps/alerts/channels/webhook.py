"""Alerts as HTTP posts. What a post looks like is up to a module in `formats`."""

import re
from time import sleep
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError

from apps.alerts.channels.base import Notifier, Outcome, predecessors
from apps.alerts.formats import FORMATS, trimtab
from apps.alerts.formats.base import Format
from apps.alerts.http_client import Answer, NoAnswer, call
from apps.alerts.message import Message
from apps.alerts.models import Delivery, Reason, Receiver, Route, WebhookFormat

LONGEST_URL = 2048
State = Delivery.State
_LOST = "was stored under another secret key. Enter its URL again."


class Webhook(Notifier):
    threads = 16
    name, delivery_name = "webhook", "webhook post"
    retrying = "A webhook is not going out, and is being retried."
    removed = "The webhook was removed before this could be sent."

    def is_on(self, route: Route) -> bool:
        return route.has_webhook

    def never_digested(self, route: Route) -> frozenset[Reason]:
        return FORMATS[route.webhook_format].never_digested

    def addressees(self, route: Route) -> list[str]:
        return [FORMATS[route.webhook_format].name]

    def why_broken(self, route: Route) -> str:
        return f"The webhook of the route {route} {_LOST}" if route.webhook_is_lost else ""

    def render(self, route: Route, message: Message) -> Delivery:
        text = FORMATS[route.webhook_format].body(route, message)
        return Delivery(text=text, incident=message.incident.key if message.incident else "")

    def send(self, route: Route, delivery: Delivery) -> Outcome:
        if (earlier := predecessors(delivery)) is not None and not earlier.filter(state=State.SENT).exists():
            return Outcome(None)
        if route.webhook_is_lost:
            return Outcome(State.PENDING, f"The webhook {_LOST}")
        return post(route.receiver, delivery)


def post(receiver: Receiver, delivery: Delivery) -> Outcome:
    form, outcome = FORMATS[receiver.format], Outcome(None)
    headers = {"Content-Type": "application/json", **form.headers(receiver, delivery)}
    for body in form.posts(receiver, delivery):
        try:
            outcome = _outcome(call("POST", receiver.url, body, headers), form)
        except NoAnswer as why:
            return Outcome(State.PENDING, f"The receiver {why}.")
        if outcome.state == State.PENDING:
            break
        sleep(form.spacing)  # the delivery is still claimed, so no worker can post the next one early
        if outcome.state == State.FAILED:
            break
    return outcome


def _outcome(answer: Answer, form: Format) -> Outcome:
    status, wait = answer
    if 200 <= status < 300:
        return Outcome(State.SENT)
    hint = "Redirects are not followed." if 300 <= status < 400 else form.hints.get(status, "")
    error = f"The receiver answered {status}. {hint}".strip()
    if status in form.final_statuses:
        return Outcome(State.FAILED, error)
    return Outcome(State.PENDING, f"{error} It asked for a pause of {wait:.0f} s." if wait else error, retry_after=wait)


def configure(route: Route, url: str | None, secret: str | None, routing_key: str | None) -> dict[str, object]:
    """With None, the stored value stays. Returns what the audit log may know of it."""
    old_url, old_secret = route.webhook()
    if not (url or secret or routing_key):
        if url == "" or (secret is None and not route.has_webhook):
            changed: dict[str, object] = {"webhook_url": "removed"} if route.has_webhook else {}
            route.set_webhook("", "")
            route.sealed_routing_key = ""
            return changed
        if route.webhook_is_lost and secret is None:
            return {}
    url = old_url if url is None else url
    if not _is_web_address(url):
        raise ValidationError({"webhook_url": f"A webhook needs an http or https URL, up to {LONGEST_URL} characters."})
    route.sealed_routing_key = _routing_key(route, routing_key, has_moved=url != old_url)
    secret = _signing_secret(route, old_secret, secret)
    route.set_webhook(url, secret)
    differs = {"webhook_url": url != old_url, "webhook_secret": secret and secret != old_secret}
    return {name: "set" for name in differs if differs[name]}


def _signing_secret(route: Route, stored: str, given: str | None) -> str:
    if route.webhook_format != WebhookFormat.TRIMTAB:
        if given:
            raise ValidationError({"webhook_secret": "Only the format trimtab is signed."})
        return ""
    if not (secret := stored if given is None else given):
        secret = route.webhook_secret = trimtab.new_secret()
    elif not trimtab.is_secret(secret):
        raise ValidationError({"webhook_secret": f"A secret is {trimtab.SECRET_RULE}."})
    return secret


def _routing_key(route: Route, given: str | None, has_moved: bool) -> str:
    if route.webhook_format != WebhookFormat.PAGERDUTY:
        if given:
            raise ValidationError({"routing_key": "Only the format pagerduty takes a routing key."})
        return ""
    if given is None and has_moved and route.has_routing_key:  # or a new URL would be a way to read it
        raise ValidationError({"routing_key": "A new URL needs the routing key again."})
    key = route.sealed_routing_key if given is None else given
    if not re.fullmatch(r"[!-~]{1,255}", key):
        raise ValidationError({"routing_key": "PagerDuty needs the Integration Key of a service, with no spaces."})
    return key


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    is_plain = url.isprintable() and " " not in url and len(url) <= LONGEST_URL
    return parts.scheme in ("http", "https") and has_place and is_plain
