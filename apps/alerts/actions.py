from django.conf import settings
from django.core.exceptions import ValidationError

from apps.alerts import channels
from apps.alerts.channels import NOTIFIERS, webhook
from apps.alerts.message import Message
from apps.alerts.models import ROUTES_TOPIC, Delivery, Reason, Route
from apps.alerts.outbox import drop_all, drop_unwanted, queue
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict

DEFAULT_ROUTE = "default"


@writing()
def save_route(
    route: Route, *, actor: Actor, webhook_url: str | None = None, webhook_secret: str | None = None
) -> None:
    """With None, the stored value stays. An empty URL removes the webhook, and an empty secret has one made."""
    actor.require(Role.ADMIN)
    if route.from_settings and route.recipients != Route.objects.get(pk=route.pk).recipients:
        raise ValidationError({"recipients": "TRIMTAB_ALERT_TO sets this route's recipients."})
    changed = webhook.configure(route, webhook_url, webhook_secret)
    if not channels.of(route):
        raise ValidationError({"recipients": "A route needs recipients, a webhook, or both."})
    audit.save(route, actor, also=changed)
    touch(ROUTES_TOPIC)
    drop_unwanted(route)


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
    if not (usable := channels.of(route, channels.usable())):
        raise Conflict(" ".join(NOTIFIERS[channel].why_unusable() for channel in channels.of(route)))
    audit.record(actor, "route.test", route)
    return [delivery for channel in usable for delivery in queue(route, channel, [Message(Reason.TEST)])]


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
