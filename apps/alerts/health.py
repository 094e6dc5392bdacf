"""Whether alerts reach anyone."""

from django.conf import settings
from django.db.models import OuterRef, Q, QuerySet, Subquery

from apps.alerts import channels
from apps.alerts.channels import NOTIFIERS
from apps.alerts.models import PARTING, Bounce, Channel, Delivery, Notice, Reason, Route
from apps.core import clocks, sight

State = Delivery.State
STUCK = 300
NO_ROUTE = "Nobody is alerted: no route is enabled."


def why_alerts_are_stuck() -> str:
    """Empty when, as far as can be seen, mail and webhooks are going out, and to everyone."""
    if trouble := _trouble_with_routes():
        return trouble
    if retried := _retried(_relied_on()):
        return retried
    if bounce := Bounce.objects.filter(route__enabled=True).select_related("route").first():
        return f"Mail of the route {bounce.route} does not reach everyone. {bounce.error}"
    return ""


def why_alerting_is_down() -> str:
    """Empty while a new fault would be noticed and reported. Retries count at once if nobody has got the alert."""
    if why := sight.why_blind():
        return why
    if _relied_on().filter(state=State.PENDING, queued_uptime__lt=clocks.uptime() - STUCK).exists():
        return "A delivery has waited for more than 5 minutes."
    return _trouble_with_routes() or _retried(Delivery.objects.filter(reason=Reason.OPENED, only_for=""))


def _relied_on() -> QuerySet[Delivery]:
    """A receiver is often left because it is dead, and no alert depends on it then."""
    return Delivery.objects.exclude(only_for__startswith=PARTING)


def _retried(deliveries: QuerySet[Delivery]) -> str:
    if not (found := deliveries.filter(state=State.PENDING).exclude(error="").values_list("channel", "error").first()):
        return ""
    return f"{NOTIFIERS[found[0]].retrying} {found[1]}"


def _trouble_with_routes() -> str:
    ended = _relied_on().filter(route=OuterRef("pk")).exclude(state=State.PENDING)
    ended = ended.filter(Q(only_for="") | Q(state=State.SENT))  # one recipient's failure is not the route's
    last = {
        f"{channel}_{field}": Subquery(ended.filter(channel=channel).values(field)[:1])
        for channel in Channel
        for field in ("state", "error")
    }
    routes = list(Route.objects.filter(enabled=True).annotate(**last))
    if not routes:
        return NO_ROUTE if settings.EMAIL_HOST else f"{NO_ROUTE} Mail also needs TRIMTAB_EMAIL_URL."
    for notifier in NOTIFIERS.values():
        if (why := notifier.why_unusable()) and any(map(notifier.is_on, routes)):
            return why
    if unheard := _unheard():
        return unheard
    for route in routes:
        for channel in channels.of(route):
            if why := NOTIFIERS[channel].why_broken(route):
                return why
        for channel in channels.of(route):
            if getattr(route, f"{channel}_state") == State.FAILED:
                noun = NOTIFIERS[channel].delivery_name
                return f"The last {noun} of the route {route} did not go out. {getattr(route, f'{channel}_error')}"
    return ""


def _unheard() -> str:
    """This outlasts any good mail about something else."""
    refused = Notice.objects.unheard().filter(route__enabled=True)
    if (first := refused.select_related("route").first()) is None:
        return ""
    count = refused.filter(route=first.route, channel=first.channel).count()
    what = f"{count:,} findings have" if count > 1 else "A finding has"
    how = NOTIFIERS[first.channel].name
    failed = first.route.deliveries.filter(channel=first.channel, state=State.FAILED)
    error = failed.values_list("error", flat=True).first() or ""
    return f"{what} reached nobody by the {how} of the route {first.route}, and will be sent again. {error}".strip()
