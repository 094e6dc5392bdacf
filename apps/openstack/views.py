from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone

from apps.agents.cells import host_cell
from apps.core.actor import Role
from apps.core.pages.cells import Button, Link, Prose
from apps.core.pages.editing import EditPage
from apps.core.pages.lists import Column, ListPage, NewLink
from apps.findings.groups import loud_then_quiet
from apps.findings.models import Quiet
from apps.findings.views import ShowsFindings
from apps.openstack import actions, cells, tallies
from apps.openstack.cures import cells as cures
from apps.openstack.filters import CloudFilters, ComputeHostFilters
from apps.openstack.forms import CloudForm
from apps.openstack.models import Cloud, ComputeHost
from apps.openstack.reporting import findings_of

_MOST_CAUSES = 5


class CloudList(ListPage):
    title = "OpenStack clouds"
    section = "openstack-clouds"
    intro = "Trimtab works out which hosts Nova shuns, and whether that is fair."
    queryset = Cloud.objects.all()
    filters = CloudFilters
    columns = [
        Column("Cloud", lambda row: Link(row.name, row.get_absolute_url()), "name"),
        Column("Region", lambda row: row.region, "region"),
        Column("Coverage", lambda row: cells.Status(row.current_coverage)),
        Column("Hypervisors", lambda row: sum(row.tally.values())),
        Column("Sidelined", lambda row: row.tally["sidelined"]),
        Column("Failing", lambda row: row.tally["degraded"] + row.tally["broken"]),
        Column("Polled", lambda row: row.polled_at, "polled_at"),
        Column("Not seen", lambda row: Prose(row.gap)),
    ]
    new = NewLink("Watch a cloud", "openstack-cloud-new", Role.ADMIN)
    empty = "No cloud is watched."
    empty_hint = "Add one, or check one now from any machine that has its clouds.yaml:"
    empty_command = "trimtab-agent check-openstack --cloud NAME"

    def prepare(self, rows: Sequence[Any]) -> None:
        tallies.count(rows)

    def buttons(self, row: Cloud) -> list[Button]:
        warning = f"Stop watching {row}? Its findings end, and hosts known only from it are retired."
        url = reverse("api:openstack-cloud-detail", args=[row.name])
        edit = Button("Edit", reverse("openstack-cloud-edit", args=[row.name]), Role.ADMIN, method="get")
        return [edit, Button("Remove", url, Role.ADMIN, warning, "delete").about(row.pk)]


class CloudPage(ShowsFindings, ListPage):
    template_name = "openstack/cloud.html"
    section = "openstack-clouds"
    filters = ComputeHostFilters
    _columns = [
        Column("Hypervisor", lambda row: host_cell(row.host, row.name), "name"),
        Column("Service", cells.service, "current_state"),
        Column("Verdict", cells.verdict, "current_verdict"),
        Column("Estimated penalty", cells.penalty, "failed_builds"),
        Column("Builds behind it", cells.builds_behind),
        Column("Last success", lambda row: row.last_success, "last_success"),
    ]
    empty = "No hypervisor is known yet."

    @cached_property
    def cloud(self) -> Cloud:
        return get_object_or_404(Cloud, name=self.kwargs["name"])

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.cloud.name

    def rows(self) -> QuerySet:
        return ComputeHost.objects.filter(cloud=self.cloud).as_seen_now()

    @property
    def columns(self) -> list[Column]:  # type: ignore[override]
        last_test = Column("Last test boot", lambda row: cures.report(row.test_boot))
        return [*self._columns, last_test] if hasattr(self.cloud, "boot_credential") else self._columns

    def prepare(self, rows: Sequence[Any]) -> None:
        boots = cures.latest(self.cloud, rows)
        for row in rows:
            row.test_boot = boots.get(row.name)

    def buttons(self, row: Any) -> list[Button]:
        return [] if row.test_boot and cures.is_under_way(row.test_boot) else cures.buttons(self.cloud, row)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        cloud, tally = self.cloud, tallies.of(self.cloud)
        causes = loud_then_quiet(findings_of(cloud).defer("evidence"), Quiet.at(timezone.now()))

        def unless_unknown(count: int) -> int | None:
            """A nought is good news, which needs every verdict."""
            return None if not count and (tally["unknown"] or not any(tally.values())) else count

        tiles = [
            ("clear", unless_unknown(tally["clear"]), "good", "?verdict=clear"),
            ("sidelined", unless_unknown(tally["sidelined"]), "warn", "?verdict=sidelined"),
            ("failing", unless_unknown(tally["degraded"] + tally["broken"]), "bad", "?verdict=degraded&verdict=broken"),
            ("not known", tally["untried"] + tally["unknown"], "unknown", "?verdict=untried&verdict=unknown"),
        ]
        return super().get_context_data() | {
            "cloud": cloud,
            "coverage": cells.Status(cloud.current_coverage),
            "tiles": tiles,
            "credential_buttons": cures.credential_buttons(cloud),
            "causes": causes[:_MOST_CAUSES],
            "more_causes": len(causes[_MOST_CAUSES:]),
        }


class CloudEdit(EditPage):
    template_name = "openstack/cloud_form.html"
    noun = "cloud"
    section = "openstack-clouds"
    intro = "Trimtab polls it with GET requests, and stores the secret encrypted."
    queryset = Cloud.objects.all()
    form_class = CloudForm
    save_action = actions.save_cloud
    action_arguments = (actions.SECRET,)

    def saved(self, row: Any) -> HttpResponse:
        messages.success(self.request, f"Saved the cloud {row}.")
        return redirect(row)
