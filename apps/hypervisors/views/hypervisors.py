from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone

from apps.core.actor import Role
from apps.core.pages.base import is_htmx
from apps.core.pages.cells import Badge, Link, Prose, page_button
from apps.core.pages.editing import EditPage
from apps.core.pages.lists import BulkAction, Column, ListPage
from apps.findings.actions import OWN_SOURCE
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.views import ShowsFindings
from apps.hypervisors import buttons, charts, history, usage
from apps.hypervisors.actions import hypervisors as actions
from apps.hypervisors.dates import expected, moment
from apps.hypervisors.filters import HypervisorFilters
from apps.hypervisors.models import Hypervisor, SchedulerSettings
from apps.hypervisors.scheduler.evidence.records import Stage
from apps.hypervisors.settings_form import SettingsForm
from apps.maintenance.buttons import BEGIN_TICKED, END_TICKED

MOST_ROWS = 100
BUILDS_SHOWN = 10
_TESTS = {
    Stage.TESTING: "A build failed here, so it is held until a canary passes.",
    Stage.AWAITING_CONTROL: "Its canary failed. It is held until a canary passes, here or on another host.",
    Stage.CONFIRMING: "Its canary failed and a control passed. One more canary decides.",
}


class HypervisorList(ListPage):
    title = "Hypervisors"
    section = "hypervisors"
    intro = "Hosts that run guests. The bars count overcommit, and guests that Trimtab did not create."
    filters = HypervisorFilters
    columns = [
        Column("Hypervisor", lambda row: Link(row.name, row.get_absolute_url()), "host__name"),
        Column("State", lambda row: Badge(row.shown_state), "state"),
        Column("vCPUs", lambda row: charts.gauges(row)["vCPUs"], "vcpus"),
        Column("Memory", lambda row: charts.gauges(row)["Memory"], "memory_mb"),
        Column("Disk", lambda row: charts.gauges(row)["Disk"], "disk_gb"),
        Column("Driver", lambda row: row.driver_in_words, "driver"),
        Column("Reason", lambda row: Prose(row.shown_reason)),
    ]
    bulk_actions = [
        BulkAction("Probe", actions.probe, Role.OPERATOR, outcome=lambda _: "asked"),
        BulkAction("Maintenance", actions.begin_usual_maintenance, Role.OPERATOR, BEGIN_TICKED),
        BulkAction("End maintenance", actions.end_maintenance, Role.OPERATOR, END_TICKED),
        BulkAction("Cordon", actions.cordon, Role.OPERATOR, "Give these no new instances, until they are uncordoned?"),
        BulkAction("Uncordon", actions.uncordon, Role.OPERATOR, "Give these new instances again?"),
    ]
    empty = "No host is a hypervisor."
    empty_hint = "Make a join token that allows one, then run this on the host:"

    @property
    def empty_command(self) -> str:  # type: ignore[override]
        url = settings.PUBLIC_URL
        command = f"trimtab-agent run --server {url} --data /var/lib/trimtab-agent --join SECRET"
        return f"{command} --libvirt qemu:///system{' --allow-plain-http' if url.startswith('http:') else ''}"

    def rows(self) -> QuerySet:
        return Hypervisor.objects.in_fleet().for_showing()

    def prepare(self, rows: Sequence[Hypervisor]) -> None:
        usage.measure(rows)


class HypervisorPage(ShowsFindings):
    template_name = "hypervisors/hypervisor.html"
    section = "hypervisors"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().get(request, *args, **kwargs)
        except Http404:
            if is_htmx(request) or not Hypervisor.objects.filter(host__name=kwargs["name"]).exists():
                raise
            return redirect("host", kwargs["name"])  # it was retired, or is a hypervisor no more

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        hypervisor = get_object_or_404(Hypervisor.objects.in_fleet(), host__name=kwargs["name"])
        self.title = hypervisor.name
        usage.measure([hypervisor])
        health, instances = history.health_of(hypervisor), hypervisor.instances.kept().select_related("tenant")
        own = Q(host=hypervisor.name, kind__regex=r"^(hypervisor|instance|agent)\.")
        findings = Finding.objects.open().filter(own | Q(kind=Kind.HYPERVISOR_OUTAGE), source=OWN_SOURCE)
        others = hypervisor.unclaimed_guests()[:MOST_ROWS]
        ask = page_button("Why not here?", f"{reverse('instance-new')}?host={hypervisor.name}")
        return super().get_context_data(
            hypervisor=hypervisor,
            offered=[*buttons.for_evidence(hypervisor), ask],
            findings=findings[:MOST_ROWS],
            gauges=charts.gauges(hypervisor),
            health=health,
            test=_TESTS.get(health.stage),
            settings=SchedulerSettings.current(),
            next_probe=None if health.next_probe is None else expected(health.next_probe),
            points=[(moment(point.date), point) for point in reversed(health.points)],
            marks=[(expected(mark.until), mark) for mark in health.marks],
            notes=[(moment(note.date), note.text) for note in reversed(health.notes)],
            chart=charts.penalty_chart(hypervisor, timezone.now()),
            instances=instances.for_showing()[:MOST_ROWS],
            instance_count=instances.count(),
            others=[(guest, [buttons.delete_stray(hypervisor, guest)] if guest.ours else []) for guest in others],
            builds=hypervisor.attempts.select_related("instance__tenant").defer("decision").reverse()[:BUILDS_SHOWN],
        )


class SettingsPage(EditPage):
    noun = "settings"
    title = "Scheduler settings"
    template_name = "hypervisors/settings.html"
    section = "scheduler-settings"
    form_class = SettingsForm

    def find_row(self) -> SchedulerSettings:
        return SchedulerSettings.row()

    def save(self, form: Any) -> None:
        actions.save_settings(form.document(), actor=self.actor)
