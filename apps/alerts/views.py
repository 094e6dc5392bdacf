from typing import Any

from django.db.models import OuterRef, Subquery
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from apps.alerts import actions
from apps.alerts.filters import DeliveryFilters, RouteFilters
from apps.alerts.forms import RouteForm
from apps.alerts.models import Delivery, Route
from apps.core.actor import Role
from apps.core.pages.base import LivePage
from apps.core.pages.cells import Badge, Button, Link, Prose
from apps.core.pages.editing import EditPage
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from trimtab_agent.shared.durations import describe_seconds

_LATEST = Delivery.objects.filter(route=OuterRef("pk"))[:1]


class RouteList(ListPage):
    title = "Alert routes"
    section = "routes"
    intro = "Who is told of which findings. A finding goes to every route that matches it."
    queryset = Route.objects.annotate(last_state=Subquery(_LATEST.values("state")))
    filters = RouteFilters
    columns = [
        Column("Route", lambda route: route.name, "name"),
        Column("To", lambda route: [*route.recipients, *(["webhook"] if route.has_webhook else [])]),
        Column("Environments", lambda route: route.environments or "all"),
        Column("Kinds", lambda route: route.kinds or "all"),
        Column("Severity", lambda route: "critical" if route.severity == "critical" else "all", "severity"),
        Column("Repeats", lambda route: describe_seconds(route.repeat_seconds) if route.repeat_seconds else "never"),
        Column("State", lambda route: Badge("active" if route.enabled else "off"), "enabled"),
        Column("Last delivery", lambda route: Badge(route.last_state) if route.last_state else "none"),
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


class RouteEdit(EditPage):
    noun = "route"
    section = "routes"
    queryset = Route.objects.all()
    form_class = RouteForm
    save_action = actions.save_route
    action_arguments = ("webhook_url", "webhook_secret")

    def saved(self, row: Any) -> HttpResponse:
        if row.webhook_secret:
            return render(self.request, "alerts/new_secret.html", {"view": self, "route": row})
        return super().saved(row)


class DeliveryList(ListPage):
    title = "Deliveries"
    section = "deliveries"
    intro = "Every mail and webhook post, sent or not."
    queryset = Delivery.objects.select_related("route").defer("text", "html")
    filters = DeliveryFilters
    columns = [
        Column("Queued", lambda each: each.created_at, "created_at"),
        Column("Subject", lambda each: Link(each.subject, reverse("delivery", args=[each.pk]), wide=True), "subject"),
        Column("Route", lambda each: each.route or "deleted", "route__name"),
        Column("Channel", lambda each: each.channel, "channel"),
        Column("State", lambda each: Badge(each.state), "state"),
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
