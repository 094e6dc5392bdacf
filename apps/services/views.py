from typing import Any

from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.access.lookup import find_token
from apps.core.actor import Role
from apps.core.pages.cells import Badge, Button, Code, Link, Prose, host_link
from apps.core.pages.lists import BulkAction, Column, ListPage
from apps.core.timeline.merging import Timeline
from apps.findings.models import Finding
from apps.findings.views import ShowsFindings
from apps.services import actions
from apps.services.filters import CheckChangeFilters, RulingFilters, ServiceFilters
from apps.services.models import CheckChange, Ruling, Service, Sync
from apps.services.observations import approve_button, evict_button, sync_button
from apps.services.timeline import subject_of

HISTORY_LENGTH = 20


def lift_button(ruling: Ruling) -> Button:
    label = "Lift eviction" if ruling.decision == Ruling.Decision.EVICTED else "Lift approval"
    url, question = reverse("api:ruling-detail", args=[ruling.pk]), f"{label} of {ruling}? Tokens then decide again."
    return Button(label, url, Role.OPERATOR, question, "delete").about(ruling.decision)


class ServiceList(ShowsFindings, ListPage):
    title = "Services"
    section = "services"
    intro = "Every service that an agent has, and whether the catalog has it too."
    queryset = Service.objects.in_fleet()
    filters = ServiceFilters
    columns = [
        Column("ID", lambda row: Link(row.service_id, row.get_absolute_url()), "service_id"),
        Column("Name", lambda row: row.name, "name_key"),
        Column("Host", lambda row: host_link(row.host.name), "host__name"),
        Column("Health", lambda row: Badge(row.shown_status), "status"),
        Column("Sync", lambda row: Badge(row.sync), "sync"),
        Column("Address", lambda row: Code(row.endpoint)),
        Column("Reason", lambda row: Prose(row.reason)),
    ]
    bulk_actions = [
        BulkAction("Approve", actions.approve, Role.OPERATOR, "Approve these? They are listed whatever their tokens."),
        BulkAction(
            "Evict", actions.evict, Role.OPERATOR, "Evict these? Each name is refused on its host until lifted."
        ),
    ]
    empty = "No agent has a service yet."
    empty_hint = "Register one, on a host that has an agent:"
    hint_role = Role.VIEWER  # it takes a service's token, and no role
    empty_command = (
        'curl -X PUT -H "X-Consul-Token: $TOKEN" -d \'{"Name": "web", "Port": 80}\' '
        "http://127.0.0.1:8500/v1/agent/service/register"
    )


class ServicePage(ShowsFindings):
    template_name = "services/service.html"
    section = "services"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        row = get_object_or_404(Service.objects.in_fleet(), pk=kwargs["pk"])
        self.title = str(row)
        ruling = Ruling.objects.filter(host=row.host, name_key=row.name_key).select_related("host").first()
        offered = [approve_button(row)] if row.sync in (Sync.ZOMBIE, Sync.UNAUTHORIZED) else []
        offered += [lift_button(ruling)] if ruling else []
        offered += [evict_button(row, row.host)] if row.sync != Sync.EVICTED else []
        return super().get_context_data(
            row=row,
            report=row.report(),
            endpoint=Code(row.endpoint),
            token=find_token(row.token_digest),
            ruling=ruling,
            offered=[*offered, sync_button(row.host)],
            findings=Finding.objects.open().filter(host=row.host.name, subject=row.service_id),
            entries=Timeline(subject_of(row, self.actor))[:HISTORY_LENGTH],
        )


class RulingList(ListPage):
    title = "Rulings"
    section = "rulings"
    intro = "Service names that an operator has approved on a host, or evicted from it. Each stands until it is lifted."
    queryset = Ruling.objects.select_related("host")
    filters = RulingFilters
    columns = [
        Column("Name", lambda ruling: ruling.name, "name_key"),
        Column("Host", lambda ruling: host_link(ruling.host.name), "host__name"),
        Column("Decision", lambda ruling: Badge(ruling.decision), "decision"),
        Column("By", lambda ruling: ruling.decided_by, "decided_by"),
        Column("When", lambda ruling: ruling.decided_at, "decided_at"),
    ]
    bulk_actions = [BulkAction("Lift", actions.lift, Role.OPERATOR, "Lift these rulings? Tokens then decide again.")]
    empty = "No rulings."
    empty_hint = "Press Approve or Evict on a service to make one."
    hint_role = Role.OPERATOR

    def buttons(self, row: Ruling) -> list[Button]:
        return [lift_button(row)]


class CheckChangeList(ListPage):
    title = "Check history"
    section = "check-changes"
    intro = "Each change of a check's status."
    queryset = CheckChange.objects.select_related("host")
    filters = CheckChangeFilters
    columns = [
        Column("When", lambda change: change.at, "at"),
        Column("Host", lambda change: host_link(change.host.name), "host__name"),
        Column("Check", lambda change: change.check_id, "check_id"),
        Column("Was", lambda change: change.previous or "new"),
        Column("Became", lambda change: Badge(change.status), "status"),
        Column("Output", lambda change: Prose(change.output)),
    ]
    empty = "No check has reported yet."
    empty_hint = "Join a host, or register a service with a check."
