"""Whether alerts reach anyone."""

from datetime import timedelta

from django.conf import settings
from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from apps.alerts.actions import NO_SMTP
from apps.alerts.models import Channel, Delivery, Route
from apps.alerts.planning import last_planned
from apps.core import sight
from apps.core.sealing import BrokenSeal

State = Delivery.State
UNPLANNED = timedelta(minutes=1)
STUCK = timedelta(minutes=5)
NO_ROUTE = "Nobody is alerted: no route is enabled."


def why_alerts_are_stuck() -> str:
    """Empty when, as far as can be seen, mail and webhooks are going out."""
    if trouble := _trouble_with_routes():
        return trouble
    retried = Delivery.objects.filter(state=State.PENDING).exclude(error="").values_list("channel", "error").first()
    if retried is None:
        return ""
    return (
        f"{'Mail' if retried[0] == Channel.EMAIL else 'A webhook'} is not going out, and is being retried. {retried[1]}"
    )


def why_alerting_is_down() -> str:
    """Empty while a new fault would be noticed and reported. A short spell of retries does not count."""
    now = timezone.now()
    if why := sight.why_blind():
        return why
    if (planned := last_planned()) is None or now - planned > UNPLANNED:
        return "The job that plans alerts has not finished a turn in the last minute."
    if Delivery.objects.filter(state=State.PENDING, created_at__lt=now - STUCK).exists():
        return "A delivery has waited for more than 5 minutes."
    return _trouble_with_routes()


def _trouble_with_routes() -> str:
    ended = Delivery.objects.filter(route=OuterRef("pk")).exclude(state=State.PENDING)
    ended = ended.filter(Q(only_for="") | Q(state=State.SENT))  # one recipient's failure is not the route's
    last = {
        f"{channel}_{field}": Subquery(ended.filter(channel=channel).values(field)[:1])
        for channel in Channel
        for field in ("state", "error")
    }
    routes = list(Route.objects.filter(enabled=True).annotate(**last))
    if not routes:
        return NO_ROUTE if settings.EMAIL_HOST else f"{NO_ROUTE} Mail also needs TRIMTAB_EMAIL_URL."
    if not settings.EMAIL_HOST and any(route.recipients for route in routes):
        return NO_SMTP
    for route in routes:
        try:
            if route.has_webhook:
                route.webhook()
        except BrokenSeal:
            return f"The webhook of the route {route} was stored under another secret key. Enter its URL again."
        for channel in route.channels():
            if getattr(route, f"{channel}_state") == State.FAILED:
                noun = "mail" if channel == Channel.EMAIL else "webhook post"
                return f"The last {noun} of the route {route} did not go out. {getattr(route, f'{channel}_error')}"
    return ""
