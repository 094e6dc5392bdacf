from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from apps.agents.cells import host_cell
from apps.consul import actions, coverage
from apps.consul.coverage import CoverageBadge
from apps.consul.filters import ClusterFilters, NodeFilters
from apps.consul.forms import ClusterForm
from apps.consul.models import Cluster, Coverage, Node, Push
from apps.consul.reporting import findings_of
from apps.core import sight
from apps.core.actor import Role
from apps.core.pages.base import Page
from apps.core.pages.cells import Badge, Button, Link, Prose
from apps.core.pages.editing import EditPage, show_on
from apps.core.pages.lists import Column, ListPage, NewLink
from apps.findings.views import ShowsFindings

_MOST_SHOWN = 8


class ClusterList(ListPage):
    template_name = "consul/clusters.html"
    title = "Consul clusters"
    section = "consul-clusters"
    intro = "Trimtab compares each Consul agent that it can see with the catalog. It only reads."
    queryset = Cluster.objects.all()
    filters = ClusterFilters
    columns = [
        Column("Cluster", lambda row: Link(row.name, row.get_absolute_url()), "name"),
        Column("URL", lambda row: row.url, "url"),
        Column("Coverage", lambda row: CoverageBadge(coverage.state(row, row.tally))),
        Column("Observed", lambda row: row.tally[Coverage.OBSERVED]),
        Column("In part", lambda row: row.tally[Coverage.PARTIAL]),
        Column("Not observed", lambda row: row.tally[Coverage.UNOBSERVED]),
        Column("Polled", lambda row: row.polled_at, "polled_at"),
        Column("Problem", lambda row: Prose(row.problem or row.gap)),
    ]
    new = NewLink("Watch a cluster", "consul-cluster-new", Role.ADMIN)
    empty = "No cluster is polled."
    empty_hint = "Add one, or check one agent now from its own host:"
    empty_command = "CONSUL_HTTP_TOKEN=... trimtab-agent check-consul --address http://127.0.0.1:8500"

    def prepare(self, rows: Sequence[Any]) -> None:
        coverage.count(rows)

    def buttons(self, row: Cluster) -> list[Button]:
        warning = f"Stop watching {row}? Its findings resolve, and hosts known only from it are retired."
        return [
            Button("Edit", reverse("consul-cluster-edit", args=[row.name]), Role.ADMIN, method="get"),
            Button(
                "Remove", reverse("api:consul-cluster-detail", args=[row.name]), Role.ADMIN, warning, "delete"
            ).about(row.pk),
        ]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data() | {"pushing": Push.objects.current().count()}


class ClusterPage(ShowsFindings, ListPage):
    template_name = "consul/cluster.html"
    section = "consul-clusters"
    filters = NodeFilters
    columns = [
        Column("Node", lambda node: node.name, "name"),
        Column("Host", lambda node: host_cell(node.host)),
        Column("Member", lambda node: Badge(node.member), "member"),
        Column("Address", lambda node: node.url or node.address),
        Column("Coverage", lambda node: CoverageBadge(node.seen), "seen"),
        Column("Why", lambda node: Prose(node.reason)),
    ]
    empty = "No node is known yet."

    @cached_property
    def cluster(self) -> Cluster:
        return get_object_or_404(Cluster, name=self.kwargs["name"])

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.cluster.name

    @property
    def intro(self) -> str:  # type: ignore[override]
        return f"The Consul cluster at {self.cluster.url}"

    def rows(self) -> QuerySet:
        return Node.objects.filter(cluster=self.cluster).select_related("cluster", "agent__host").with_coverage()

    def prepare(self, rows: Sequence[Any]) -> None:
        coverage.explain(rows)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        cluster, tally = self.cluster, coverage.counts(self.cluster)
        findings = findings_of(cluster)
        count = findings.count()
        return super().get_context_data() | {
            "cluster": cluster,
            "findings": findings[:_MOST_SHOWN],
            "all_findings": reverse("findings") if count > _MOST_SHOWN else "",
            "tiles": [
                ("observed", tally[Coverage.OBSERVED], "good", "?coverage=observed"),
                ("observed in part", tally[Coverage.PARTIAL], "warn", "?coverage=partial"),
                ("not observed", tally[Coverage.UNOBSERVED], "warn", "?coverage=unobserved"),
                ("open findings", count or (None if sight.why_blind() else 0), "bad", "#findings"),
            ],
            "reasons": [] if cluster.problem else coverage.reasons(cluster)[:_MOST_SHOWN],
            "unanswered": [] if cluster.problem else list(cluster.unanswered.values()),
        }


class ClusterEdit(EditPage):
    template_name = "consul/cluster_form.html"
    noun = "Consul cluster"
    section = "consul-clusters"
    intro = "Trimtab only reads from it, and stores the token encrypted."
    queryset = Cluster.objects.all()
    form_class = ClusterForm
    save_action = actions.save_cluster
    action_arguments = ("token",)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "test" not in request.POST:
            return super().post(request, *args, **kwargs)
        form, trial = ClusterForm(request.POST, instance=self.row), None
        form.fields["name"].required = False
        try:
            if form.is_valid():
                trial = actions.try_connection(form.instance, actor=self.actor, token=form.cleaned_data["token"])
        except ValidationError as error:
            show_on(form, error)
        return render(request, "consul/trial.html", {"trial": trial, "form": form})

    def saved(self, row: Any) -> HttpResponse:
        messages.success(self.request, f"Saved the {self.noun} {row}.")
        return redirect(row)


class ClusterTest(Page):
    role = Role.ADMIN
    http_method_names = ["post"]

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        trial = actions.try_connection(get_object_or_404(Cluster, name=name), actor=self.actor)
        return render(request, "consul/trial.html", {"trial": trial})
