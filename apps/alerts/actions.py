from django.conf import settings
from django.core.exceptions import ValidationError

from apps.alerts.compose import queue_mail
from apps.alerts.models import Delivery, Reason, Route
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict

DEFAULT_ROUTE = "default"
NO_SMTP = "Mail is not going out: TRIMTAB_EMAIL_URL is not set."


@writing()
def save_route(route: Route, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if route.from_settings and route.recipients != Route.objects.get(pk=route.pk).recipients:
        raise ValidationError({"recipients": "TRIMTAB_ALERT_TO sets this route's recipients."})
    audit.save(route, actor)


@writing()
def delete_route(route: Route, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if route.from_settings:
        raise Conflict(f"The route {route} comes from TRIMTAB_ALERT_TO. Unset that, or switch the route off.")
    audit.delete(route, actor)


@writing()
def send_test_mail(route: Route, *, actor: Actor) -> Delivery:
    actor.require(Role.OPERATOR)
    if not settings.EMAIL_HOST:
        raise Conflict(NO_SMTP)
    audit.record(actor, "route.test", route)
    return queue_mail(route, Reason.TEST)


@writing()
def follow_default_route_setting() -> None:
    """Makes, changes or removes the route that TRIMTAB_ALERT_TO stands for."""
    route = Route.objects.filter(from_settings=True)
    if not settings.ALERT_TO:
        route.delete()
    elif not route.update(recipients=settings.ALERT_TO):
        taken = Route.objects.filter(name=DEFAULT_ROUTE).exists()
        name = "TRIMTAB_ALERT_TO" if taken else DEFAULT_ROUTE
        Route.objects.create(name=name, recipients=settings.ALERT_TO, from_settings=True)
