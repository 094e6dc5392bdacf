from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError

from apps.alerts import signing
from apps.alerts.compose import queue
from apps.alerts.message import Message
from apps.alerts.models import Channel, Delivery, Reason, Route
from apps.alerts.outbox import drop_all, drop_unwanted
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict

DEFAULT_ROUTE = "default"
LONGEST_URL = 2048
NO_SMTP = "Mail is not going out: TRIMTAB_EMAIL_URL is not set."


@writing()
def save_route(
    route: Route, *, actor: Actor, webhook_url: str | None = None, webhook_secret: str | None = None
) -> None:
    """With None, the stored value stays. An empty URL removes the webhook, and an empty secret has one made."""
    actor.require(Role.ADMIN)
    if route.from_settings and route.recipients != Route.objects.get(pk=route.pk).recipients:
        raise ValidationError({"recipients": "TRIMTAB_ALERT_TO sets this route's recipients."})
    changed = _change_webhook(route, webhook_url, webhook_secret)
    if not route.channels():
        raise ValidationError({"recipients": "A route needs recipients, a webhook, or both."})
    audit.save(route, actor, also=changed)
    drop_unwanted(route)


def _change_webhook(route: Route, url: str | None, secret: str | None) -> dict[str, object]:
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
        secret = route.webhook_secret = signing.new_secret()
    elif not signing.is_secret(secret):
        raise ValidationError({"webhook_secret": f"A secret is {signing.SECRET_RULE}."})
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


@writing()
def delete_route(route: Route, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if route.from_settings:
        raise Conflict(f"The route {route} comes from TRIMTAB_ALERT_TO. Unset that, or switch the route off.")
    drop_all(route)
    audit.delete(route, actor)


@writing()
def send_test(route: Route, *, actor: Actor) -> list[Delivery]:
    actor.require(Role.OPERATOR)
    if not (channels := route.channels(Channel.usable())):
        raise Conflict(NO_SMTP)
    audit.record(actor, "route.test", route)
    return [delivery for channel in channels for delivery in queue(route, channel, [Message(Reason.TEST)])]


@writing()
def follow_default_route_setting() -> None:
    """Makes, changes or removes the route that TRIMTAB_ALERT_TO stands for."""
    route = Route.objects.filter(from_settings=True).first()
    if route and settings.ALERT_TO:
        route.recipients = settings.ALERT_TO
        route.save()
        drop_unwanted(route)
    elif route:
        drop_all(route)
        route.delete()
    elif settings.ALERT_TO:
        taken = Route.objects.filter(name=DEFAULT_ROUTE).exists()
        name = "TRIMTAB_ALERT_TO" if taken else DEFAULT_ROUTE
        Route.objects.create(name=name, recipients=settings.ALERT_TO, from_settings=True)
