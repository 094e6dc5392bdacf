"""Alerts as HTTP posts. What a post looks like is up to a module in `formats`."""

from urllib.parse import urlsplit

from django.core.exceptions import ValidationError

from apps.alerts.channels.base import Notifier, Outcome, predecessors
from apps.alerts.formats import trimtab
from apps.alerts.http_client import NoAnswer, call
from apps.alerts.message import Message
from apps.alerts.models import Delivery, Reason, Route

LONGEST_URL = 2048
State = Delivery.State
_LOST = "was stored under another secret key. Enter its URL again."


class Webhook(Notifier):
    threads = 16
    # A receiver closes or repeats what it opened under that alert's own group, so these posts cannot be merged.
    never_digested = frozenset({Reason.CLEARED, Reason.ENDED, Reason.REMINDER})
    name, delivery_name = "webhook", "webhook post"
    retrying = "A webhook is not going out, and is being retried."
    removed = "The webhook was removed before this could be sent."

    def is_on(self, route: Route) -> bool:
        return route.has_webhook

    def why_broken(self, route: Route) -> str:
        return f"The webhook of the route {route} {_LOST}" if route.webhook_is_lost else ""

    def render(self, route: Route, message: Message) -> Delivery:
        return Delivery(text=trimtab.body(route, message))

    def send(self, route: Route, delivery: Delivery) -> Outcome:
        if (earlier := predecessors(delivery)) is not None and not earlier.filter(state=State.SENT).exists():
            return Outcome(None)
        if route.webhook_is_lost:
            return Outcome(State.PENDING, f"The webhook {_LOST}")
        url, secret = route.webhook()
        headers = {"Content-Type": "application/json", **trimtab.headers(secret, delivery)}
        try:
            status = call("POST", url, delivery.text.encode(), headers)
        except NoAnswer as why:
            return Outcome(State.PENDING, f"The receiver {why}.")
        if 200 <= status < 300:
            return Outcome(State.SENT)
        state = State.FAILED if status in trimtab.FINAL_STATUSES else State.PENDING
        hint = " Redirects are not followed." if 300 <= status < 400 else ""
        return Outcome(state, f"The receiver answered {status}.{hint}")


def configure(route: Route, url: str | None, secret: str | None) -> dict[str, object]:
    """Returns what the audit log may know of it."""
    if url is None and secret is None:
        return {}
    old_url, old_secret = route.webhook()
    if url == "" and not secret:
        changed: dict[str, object] = {"webhook_url": "removed"} if route.has_webhook else {}
        route.set_webhook("", "")
        return changed
    url, secret = old_url if url is None else url, old_secret if secret is None else secret
    if not _is_web_address(url):
        raise ValidationError({"webhook_url": f"A webhook needs an http or https URL, up to {LONGEST_URL} characters."})
    if not secret:
        secret = route.webhook_secret = trimtab.new_secret()
    elif not trimtab.is_secret(secret):
        raise ValidationError({"webhook_secret": f"A secret is {trimtab.SECRET_RULE}."})
    route.set_webhook(url, secret)
    differs = {"webhook_url": url != old_url, "webhook_secret": secret != old_secret}
    return {name: "set" for name in differs if differs[name]}


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    is_plain = url.isprintable() and " " not in url and len(url) <= LONGEST_URL
    return parts.scheme in ("http", "https") and has_place and is_plain
