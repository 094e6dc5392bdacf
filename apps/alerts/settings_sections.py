from apps.alerts.api import RouteViewSet
from apps.alerts.models import Route
from apps.core.rest.sections import UNUSABLE, Section


class Routes(Section):
    key = "alert_routes"
    viewset = RouteViewSet
    queryset = Route.objects.filter(from_settings=False)  # the other is TRIMTAB_ALERT_TO's
    secrets = {
        "webhook_url": lambda route: UNUSABLE if route.webhook_is_lost else route.sealed_webhook_url,
        "webhook_secret": lambda route: route.webhook()[1],
        "routing_key": lambda route: route.sealed_routing_key,
    }
    generated = ("webhook_secret",)
    mentions = {"environments": "environments"}


SECTIONS = [Routes]
