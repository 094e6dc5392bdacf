"""What deleting an alert route puts at stake."""

from collections.abc import Iterator, Sequence

from apps.alerts.actions import delete_route
from apps.alerts.models import Incident, Route
from apps.core.questions import Stake, at_stake


@at_stake(delete_route)
def _audience(routes: Sequence[Route]) -> Iterator[Stake | str]:
    yield Stake("Recipients that lose these alerts", {address for route in routes for address in route.recipients})
    yield Stake("Routes whose webhook and its secret are deleted", (route for route in routes if route.has_webhook))
    yield Stake("Incidents that are resolved with no cure", Incident.objects.filter(route__in=routes))
    if not Route.objects.filter(enabled=True).exclude(pk__in=[route.pk for route in routes]).exists():
        yield "No enabled route is left, so nobody is alerted of anything."
