"""The list of hosts, and the page that shows all about one."""

from typing import Any

from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlencode
from django_htmx.http import HttpResponseClientRefresh

from apps.agents import actions
from apps.agents.filters import HostFilters
from apps.agents.models import Agent, Host
from apps.agents.observations import retire_button, revoke_button
from apps.agents.views import JOIN_COMMAND, JOIN_HINT, JOIN_HOST, NO_HOSTS
from apps.core.actor import Role
from apps.core.extensions import app_hooks
from apps.core.models import AuditEntry
from apps.core.pages.base import is_htmx
from apps.core.pages.cells import Badge, Button, Code, host_link
from apps.core.pages.lists import BulkAction, Column, ListPage
from apps.core.timeline.entries import Subject
from apps.core.timeline.merging import Timeline
from apps.environments import buttons as run_buttons
from apps.environments.host_summary import summarise
from apps.environments.models import Fact, HostConfig, Run
from apps.findings.models import Finding, Silence
from apps.findings.views import ShowsFindings
from apps.hypervisors.models import Hypervisor, Instance
from apps.maintenance import buttons as maintenance_buttons
from apps.maintenance.actions import begin_usual, end_maintenance
from apps.services.external.models import ExternalNode
from apps.services.models import CatalogCheck, HostReport, Ruling, Service
from apps.services.observations import sync_button
from apps.services.views import lift_button
from trimtab_agent.shared.services import NODE_MAINTENANCE

MOST_ROWS = 100
HISTORY_LENGTH = 10
RUNS_SHOWN = 5
FACTS_SHOWN = 20


class HostList(ShowsFindings, ListPage):
    title = "Hosts"
    section = "hosts"
    intro = "Silent while no agent reports, degraded while it has an open finding, else healthy if Trimtab can tell."
    queryset = Host.objects.in_service()
    filters = HostFilters
    columns = [
        Column("Host", lambda host: host_link(host.name), "name"),
        Column("Status", lambda host: Badge(host.status), "status"),
        Column("Environment", lambda host: host.environment.name, "environment__name"),
        Column("Address", lambda host: Code(host.address), "address"),
        Column("Labels", lambda host: host.labels),
        Column("Joined", lambda host: host.joined_at, "joined_at"),
    ]
    bulk_actions = [
        BulkAction("Maintenance", begin_usual, Role.OPERATOR, maintenance_buttons.BEGIN_TICKED),
        BulkAction("End maintenance", end_maintenance, Role.OPERATOR, maintenance_buttons.END_TICKED),
        BulkAction("Revoke", actions.revoke_host, Role.OPERATOR, "Lock out the agents of these hosts?"),
        BulkAction("Retire", actions.retire_host, Role.OPERATOR, "Retire these hosts? Their agents must join again."),
    ]
    new = JOIN_HOST
    empty, empty_hint, empty_command = NO_HOSTS, JOIN_HINT, JOIN_COMMAND

    def rows(self) -> QuerySet[Host]:
        return self.queryset.with_status()


class HostPage(ShowsFindings):
    template_name = "console/host.html"
    section = "hosts"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().get(request, *args, **kwargs)
        except Http404:
            return self._former(kwargs["name"])

    def _former(self, name: str) -> HttpResponse:
        """Alerts, findings and history go on linking to a host that was retired, became an alias or is external."""
        if host := Host.objects.known_as(name):
            if host.name == name:
                raise Http404
            return HttpResponseClientRefresh() if is_htmx(self.request) else redirect(host)
        if node := ExternalNode.objects.listed().filter(name_key=name.lower()).first():
            return HttpResponseClientRefresh() if is_htmx(self.request) else redirect(node)
        if (host := Host.objects.filter(name=name).order_by("-retired_at").first()) is None:
            raise Http404
        if is_htmx(self.request):
            return HttpResponseClientRefresh()
        self.title = name
        audit = AuditEntry.objects.filter(host=name)[:HISTORY_LENGTH] if self.actor.has(Role.OPERATOR) else ()
        return render(self.request, "console/retired_host.html", {"view": self, "host": host, "audit": audit})

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        host = get_object_or_404(Host.objects.in_service().with_status(), name=kwargs["name"])
        self.title = host.name
        agent = host.own_agent()
        config = HostConfig.of(host)
        services = Service.objects.filter(host=host).select_related("host")
        checks = list(CatalogCheck.objects.filter(node=host.pk, service=None).order_by("check_id"))
        instances = Instance.objects.kept().filter(hypervisor=host.pk).select_related("tenant")
        return super().get_context_data(
            host=host,
            hypervisor=Hypervisor.objects.in_fleet().filter(host=host).first(),
            instances=instances.for_showing()[:MOST_ROWS],
            instance_count=instances.count,
            agent=agent or host.agents.filter(kind=Agent.Kind.TRIMTAB).first(),
            watched_agents=host.agents.filter(revoked_at=None).exclude(kind=Agent.Kind.TRIMTAB).order_by("kind"),
            offered=_routine(config),
            run_buttons=[run_buttons.noop(config)] if config.managed else [],
            service_buttons=[sync_button(host)] if agent else [],
            leaving=[*([revoke_button(agent, host)] if agent else []), retire_button(host)],
            silences=_silences_of(host),
            node_maintenance=next((each for each in checks if each.check_id == NODE_MAINTENANCE), None),
            config=summarise(host),
            runs=Run.objects.own().in_brief().filter(host=host)[:RUNS_SHOWN],
            cards=[card for hooks in app_hooks() for card in hooks.host_cards(host)],
            facts=Fact.objects.filter(host=host)[:FACTS_SHOWN],
            sync_pending=HostReport.objects.filter(host=host, reload_order__gt=0).exists(),
            findings=Finding.objects.open().filter(host=host.name)[:MOST_ROWS],
            services=services[:MOST_ROWS],
            service_count=services.count(),
            checks=checks,
            rulings=[
                (ruling, [lift_button(ruling)]) for ruling in Ruling.objects.filter(host=host).select_related("host")
            ],
            entries=Timeline(Subject([host.name], self.actor))[:HISTORY_LENGTH],
        )


def _routine(config: HostConfig) -> list[Button]:
    host = config.host
    return [
        *([run_buttons.run_now(host)] if config.managed and not host.maintenance else []),
        *maintenance_buttons.offered(host),
        Button("Silence…", f"{reverse('silence-new')}?{urlencode({'host': host.name})}", Role.OPERATOR, method="get"),
        Button("Edit", reverse("host-edit", args=[host.name]), Role.ADMIN, method="get"),
    ]


def _silences_of(host: Host) -> list[Silence]:
    in_force = Silence.objects.in_force(timezone.now())
    return [each for each in in_force if each.covers_place(host.name, host.environment.name, host.labels)]
