from typing import Any

from django.db.models import Exists, OuterRef, Subquery
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.alerts import actions, channels
from apps.alerts.filters import DeliveryFilters, RouteFilters
from apps.alerts.models import PARTING, Channel, Delivery, Notice, Route
from apps.core.actor import Role
from apps.core.pages.base import LivePage
from apps.core.pages.cells import Badge, Button, Link, Prose
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from trimtab_agent.shared.durations import describe_seconds

State = Delivery.State
_LATEST = Delivery.objects.filter(route=OuterRef("pk")).exclude(only_for__startswith=PARTING)


def _last_delivery(route: Any) -> object:
    """The worse of its channels, since a good post says nothing about mail."""
    if route.has_unheard:
        return Badge(State.FAILED.value)
    states = {getattr(route, f"last_{channel}") for channel in channels.of(route)}
    worst = next((state for state in (State.FAILED, State.PENDING, State.SENT) if state in states), None)
    if worst is None:
        return "none"
    return Badge("partial" if worst == State.SENT and route.bounces.all() else worst.value)


def _addressees(route: Route) -> list[str]:
    return [each for channel in channels.of(route) for each in channels.NOTIFIERS[channel].addressees(route)]


def _selection(route: Route) -> object:
    labels = [f"{key}={value}" for key, value in route.labels.items()]
    services = [f"service {name}" for name in route.services]
    return [*labels, *services] or "all"


class RouteList(ListPage):
    title = "Alert routes"
    section = "routes"
    intro = "Who is told of which findings. A finding goes to every route that matches it."
    queryset = Route.objects.prefetch_related("bounces").annotate(
        has_unheard=Exists(Notice.objects.unheard().filter(route=OuterRef("pk"))),
        **{f"last_{channel}": Subquery(_LATEST.filter(channel=channel).values("state")[:1]) for channel in Channel},
    )
    filters = RouteFilters
    columns = [
        Column("Route", lambda route: route.name, "name"),
        Column("To", _addressees),
        Column("Environments", lambda route: route.environments or "all"),
        Column("Hosts and services", _selection),
        Column("Kinds", lambda route: route.kinds or "all"),
        Column("Severity", lambda route: "critical" if route.severity == "critical" else "all", "severity"),
        Column("Repeats", lambda route: describe_seconds(route.repeat_seconds) if route.repeat_seconds else "never"),
        Column("State", lambda route: Badge("active" if route.enabled else "off"), "enabled"),
        Column("Last delivery", _last_delivery),
    ]
    bulk_actions = [BulkAction("Delete", actions.delete_route, Role.ADMIN, "Delete these routes?")]
    new = NewLink("New route", "route-new", Role.ADMIN)
    empty = "Nobody is told."
    empty_hint = "Add a route, or start the server with a default one:"
    empty_command = "TRIMTAB_EMAIL_URL=smtp://localhost:25 TRIMTAB_ALERT_TO=ops@example.org scripts/start"

    def buttons(self, row: Route) -> list[Button]:
        return [
            Button("Send test", reverse("api:route-test", args=[row.pk]), Role.OPERATOR),
            Button("Edit", reverse("route-edit", args=[row.pk]), Role.ADMIN, method="get"),
        ]


class DeliveryList(ListPage):
    title = "Deliveries"
    section = "deliveries"
    intro = "Every mail and webhook post, sent or not."
    queryset = Delivery.objects.select_related("route").defer("text", "html", "sealed_receiver")
    filters = DeliveryFilters
    columns = [
        Column("Queued", lambda each: each.created_at, "created_at"),
        Column("Subject", lambda each: Link(each.subject, reverse("delivery", args=[each.pk]), wide=True), "subject"),
        Column("Route", lambda each: each.route or "deleted", "route__name"),
        Column("Channel", lambda each: each.channel, "channel"),
        Column("State", lambda each: Badge(each.result), "state"),
        Column("Tries", lambda each: each.attempts, "attempts"),
        Column("Error", lambda each: Prose(each.error)),
    ]
    empty = "Nothing yet."
    empty_hint = "Press “Send test” on an alert route to try one."
    hint_role = Role.OPERATOR


class DeliveryPage(LivePage):
    template_name = "alerts/delivery.html"
    title = "Delivery"
    section = "deliveries"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(delivery=get_object_or_404(Delivery, pk=kwargs["pk"]))
