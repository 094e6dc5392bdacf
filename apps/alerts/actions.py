from django.conf import settings
from django.core.exceptions import ValidationError

from apps.alerts import channels, incidents, sending
from apps.alerts.channels import NOTIFIERS, webhook
from apps.alerts.message import Message
from apps.alerts.models import ROUTES_TOPIC, Channel, Delivery, Reason, Route
from apps.alerts.outbox import drop_all, drop_unwanted, queue, start_webhook_afresh
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict

DEFAULT_ROUTE = "default"


@writing()
def save_route(
    route: Route,
    *,
    actor: Actor,
    webhook_url: str | None = None,
    webhook_secret: str | None = None,
    routing_key: str | None = None,
) -> None:
    """With None, the stored value stays. An empty URL removes the webhook, and an empty secret has one made."""
    actor.require(Role.ADMIN)
    former = Route.objects.filter(pk=route.pk or 0).first()
    if former and route.from_settings and route.recipients != former.recipients:
        raise ValidationError({"recipients": "TRIMTAB_ALERT_TO sets this route's recipients."})
    changed = webhook.configure(route, webhook_url, webhook_secret, routing_key)
    if not channels.of(route):
        raise ValidationError({"recipients": "A route needs recipients, a webhook, or both."})
    audit.save(route, actor, also=changed)
    touch(ROUTES_TOPIC)
    if former and former.has_webhook:
        _hand_over(former, route)
    drop_unwanted(route)


def _hand_over(former: Route, route: Route) -> None:
    """An incident can be resolved only where it was opened, and a post that waits only suits its own format."""
    has_moved = former.receiver != route.receiver
    if incidents.are_kept(former) and (has_moved or (former.enabled and not route.enabled)):
        why = f"The route {former} " + ("no longer sends here." if has_moved else "was switched off.")
        incidents.withdraw(former, why)
        start_webhook_afresh(route, why)
    elif former.webhook_format != route.webhook_format:
        start_webhook_afresh(route, "The webhook's format was changed before this could be sent.")
    elif has_moved:
        sending.hasten(route)


def _abandon(route: Route) -> None:
    """Before it is deleted."""
    if incidents.are_kept(route):
        incidents.withdraw(route, f"The route {route} was deleted.")
    drop_all(route)


@writing()
def delete_route(route: Route, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if route.from_settings:
        raise Conflict(f"The route {route} comes from TRIMTAB_ALERT_TO. Unset that, or switch the route off.")
    _abandon(route)
    audit.delete(route, actor)


@writing()
def send_test(route: Route, *, actor: Actor) -> list[Delivery]:
    actor.require(Role.OPERATOR)
    if not (usable := channels.of(route, channels.usable())):
        raise Conflict(" ".join(NOTIFIERS[channel].why_unusable() for channel in channels.of(route)))
    audit.record(actor, "route.test", route)
    return [delivery for channel in usable for delivery in _queue_test(route, channel)]


def _queue_test(route: Route, channel: Channel) -> list[Delivery]:
    if incidents.are_kept(route, channel):
        return incidents.open_test(route)
    return queue(route, channel, [Message(Reason.TEST)])


@writing()
def follow_default_route_setting() -> None:
    """Makes, changes or removes the route that TRIMTAB_ALERT_TO stands for."""
    route = Route.objects.filter(from_settings=True).first()
    if route and settings.ALERT_TO:
        route.recipients = settings.ALERT_TO
        route.save()
        drop_unwanted(route)
    elif route:
        _abandon(route)
        route.delete()
    elif settings.ALERT_TO:
        taken = Route.objects.filter(name=DEFAULT_ROUTE).exists()
        name = "TRIMTAB_ALERT_TO" if taken else DEFAULT_ROUTE
        Route.objects.create(name=name, recipients=settings.ALERT_TO, from_settings=True)
