"""The form of an alert route, which needs environments as well as findings."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from apps.agents.models import Environment
from apps.alerts import actions
from apps.alerts.forms import RouteForm
from apps.alerts.models import Route
from apps.core.pages.matches import ShowsMatches
from apps.core.questions import NAMES_SHOWN, Stake


class RouteEdit(ShowsMatches):
    noun = "route"
    section = "routes"
    queryset = Route.objects.all()
    form_class = RouteForm
    save_action = actions.save_route
    action_arguments = ("webhook_url", "webhook_secret", "routing_key")
    matching_fields = ("environments", "labels", "services", "kinds", "severity")

    def matches(self, row: Route) -> tuple[bool, list[object]]:
        known = set(Environment.objects.values_list("name", flat=True))
        unknown = Stake("Environments that do not exist", set(row.environments) - known)
        findings = row.wanted().open().order_by("severity", "-opened_at").only("kind", "host", "subject")
        count, worst = findings.count(), [str(each) for each in findings[:NAMES_SHOWN]]
        names = "; ".join(worst) + (f"; and {count - len(worst):,} more" if count > len(worst) else "")
        return not unknown, [f"Open findings that it matches: {count:,}.", names and f"{names}.", unknown]

    def saved(self, row: Any) -> HttpResponse:
        if row.webhook_secret:
            return render(self.request, "alerts/new_secret.html", {"view": self, "route": row})
        return super().saved(row)
