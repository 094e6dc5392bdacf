"""Pages that span apps."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from django_htmx.http import HttpResponseClientRefresh

from apps.access import ownership
from apps.access.actions import delete_token
from apps.access.models import Token
from apps.agents.filters import HostFilters
from apps.agents.models import Agent, Host
from apps.agents.observations import retire_button, revoke_button
from apps.console.navigation import tabs_named
from apps.core.actor import Role
from apps.core.extensions import app_hooks
from apps.core.models import AuditEntry
from apps.core.pages.base import Page, is_htmx
from apps.core.pages.cells import Button, page_button
from apps.environments import buttons as run_buttons
from apps.environments.host_summary import summarise
from apps.environments.models import Fact, HostConfig, Run
from apps.findings.filters import FindingFilters
from apps.findings.models import Finding
from apps.findings.views import ShowsFindings
from apps.hypervisors.filters import InstanceFilters
from apps.hypervisors.models import Hypervisor, Instance
from apps.services.filters import ServiceFilters
from apps.services.models import CatalogCheck, CheckChange, HostReport, Ruling, Service
from apps.services.observations import sync_button
from apps.services.views import lift_button

MOST_ROWS = 100
HISTORY_LENGTH = 10
RUNS_SHOWN = 5
FACTS_SHOWN = 20
DEPENDANTS_SHOWN = 10  # so that the buttons below them stay in view


class HostPage(ShowsFindings):
    template_name = "console/host.html"
    section = "hosts"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().get(request, *args, **kwargs)
        except Http404:
            return self._former(kwargs["name"])

    def _former(self, name: str) -> HttpResponse:
        """Alerts, findings and history go on linking to a host that was retired, or became another's alias."""
        if host := Host.objects.known_as(name):
            if host.name == name:
                raise Http404
            return HttpResponseClientRefresh() if is_htmx(self.request) else redirect(host)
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
        findings = Finding.objects.filter(host=host.name)
        services = Service.objects.filter(host=host)
        instances = Instance.objects.kept().filter(hypervisor=host.pk).select_related("tenant")
        return super().get_context_data(
            host=host,
            hypervisor=Hypervisor.objects.in_fleet().filter(host=host).first(),
            instances=instances.for_showing()[:MOST_ROWS],
            instance_count=instances.count,
            agent=agent or host.agents.filter(kind=Agent.Kind.TRIMTAB).first(),
            watched_agents=host.agents.filter(revoked_at=None).exclude(kind=Agent.Kind.TRIMTAB).order_by("kind"),
            offered=[*_run_buttons(host), *_host_buttons(host, agent)],
            config=summarise(host),
            runs=Run.objects.own().in_brief().filter(host=host)[:RUNS_SHOWN],
            cards=[card for hooks in app_hooks() for card in hooks.host_cards(host)],
            facts=Fact.objects.filter(host=host)[:FACTS_SHOWN],
            sync_pending=HostReport.objects.filter(host=host, reload_order__gt=0).exists(),
            findings=findings.open()[:MOST_ROWS],
            past_findings=findings.exclude(resolved_at=None).order_by("-resolved_at")[:HISTORY_LENGTH],
            services=services[:MOST_ROWS],
            service_count=services.count(),
            checks=CatalogCheck.objects.filter(node=host.pk, service=None).order_by("check_id"),
            rulings=[
                (ruling, [lift_button(ruling)]) for ruling in Ruling.objects.filter(host=host).select_related("host")
            ],
            changes=CheckChange.objects.filter(host=host)[:HISTORY_LENGTH],
            audit=AuditEntry.objects.filter(host=host.name)[:HISTORY_LENGTH] if self.actor.has(Role.OPERATOR) else None,
        )


def _run_buttons(host: Host) -> list[Button]:
    config = HostConfig.of(host)
    return [run_buttons.run_now(host), run_buttons.noop(config)] if config.managed else []


def _host_buttons(host: Host, agent: Agent | None) -> list[Button]:
    return [
        page_button("Timeline", reverse("host-timeline", args=[host.name])),
        *([sync_button(host)] if agent else []),
        Button("Silence…", f"{reverse('silence-new')}?{urlencode({'host': host.name})}", Role.OPERATOR, method="get"),
        Button("Edit", reverse("host-edit", args=[host.name]), Role.ADMIN, method="get"),
        *([revoke_button(agent, host)] if agent else []),
        retire_button(host),
    ]


class Search(Page):
    template_name = "console/search.html"
    title = "Search"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        words = {"q": self.request.GET.get("q", "").strip()[:200]}
        if not words["q"]:
            return super().get_context_data()
        return super().get_context_data(
            words=words["q"],
            tabs=tabs_named(words["q"], self.actor),
            hosts=HostFilters(words, Host.objects.in_service().with_status()).qs[:HISTORY_LENGTH],
            services=ServiceFilters(words, Service.objects.in_fleet()).qs[:HISTORY_LENGTH],
            instances=InstanceFilters(words, Instance.objects.visible_to(self.actor)).qs[:HISTORY_LENGTH],
            findings=FindingFilters(words, Finding.objects.open()).qs[:HISTORY_LENGTH],
        )


class TokenDeletion(Page):
    """Shows what depends on a token before it goes."""

    template_name = "console/delete_token.html"
    title = "Delete token"
    section = "tokens"
    role = Role.ADMIN

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        token = get_object_or_404(Token.objects.kept(), pk=kwargs["pk"])
        services = Service.objects.in_fleet().filter(token_digest=token.digest)
        return super().get_context_data(
            token=token,
            services=services[:DEPENDANTS_SHOWN],
            service_count=services.count(),
            stakes=ownership.stakes([token]),
        )

    def post(self, request: HttpRequest, pk: str) -> HttpResponse:
        token = get_object_or_404(Token.objects.kept(), pk=pk)
        delete_token(token, actor=self.actor)
        messages.success(request, f"Deleted the token {token}.")
        return redirect("tokens")


class ApiDocs(Page):
    template_name = "console/api_docs.html"
    title = "REST API"
    role = Role.TENANT
