"""Pages that span apps."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.access import ownership
from apps.access.actions import delete_token
from apps.access.models import Token
from apps.agents.filters import HostFilters
from apps.agents.models import Host
from apps.console.navigation import tabs_named
from apps.core.actor import Role
from apps.core.pages.base import Page
from apps.findings.filters import FindingFilters
from apps.findings.models import Finding
from apps.hypervisors.filters import InstanceFilters
from apps.hypervisors.models import Instance
from apps.services.external.api import ExternalNodeFilters
from apps.services.external.models import ExternalNode
from apps.services.filters import ServiceFilters
from apps.services.models import Service

MOST_FOUND = 10
DEPENDANTS_SHOWN = 10  # so that the buttons below them stay in view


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
            hosts=HostFilters(words, Host.objects.in_service().with_status()).qs[:MOST_FOUND],
            services=ServiceFilters(words, Service.objects.in_fleet()).qs[:MOST_FOUND],
            external_nodes=ExternalNodeFilters(words, ExternalNode.objects.whole()).qs[:MOST_FOUND],
            instances=InstanceFilters(words, Instance.objects.visible_to(self.actor)).qs[:MOST_FOUND],
            findings=FindingFilters(words, Finding.objects.open()).qs[:MOST_FOUND],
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
