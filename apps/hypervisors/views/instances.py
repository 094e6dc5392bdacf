from dataclasses import replace
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.access.models import Tenant
from apps.core.actor import Actor, Role
from apps.core.errors import Refusal
from apps.core.pages.base import Page
from apps.core.pages.cells import Badge, Button, Cell, Link, Prose
from apps.core.pages.editing import show_on
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from apps.core.pages.tickets import submission_key
from apps.findings.actions import OWN_SOURCE
from apps.findings.models import Finding
from apps.findings.views import ShowsFindings
from apps.hypervisors import addresses, buttons, charts, explanations, history, quotas, scheduling
from apps.hypervisors.actions import instances as actions
from apps.hypervisors.filters import InstanceFilters
from apps.hypervisors.forms import LaunchForm
from apps.hypervisors.models import Console, Hypervisor, Instance
from apps.hypervisors.ssh_command import login_to

State = Instance.State
_POWER_THESE_OFF = "Power these instances off at once? They lose what they have not written to disk."
_DELETE_THESE = "Delete these instances and their disks, for good? On a retired host, guest and disk remain."


class InstanceList(ListPage):
    title = "Instances"
    section = "instances"
    role = Role.TENANT
    intro = "Virtual machines."
    filters = InstanceFilters
    empty = "No instances."
    empty_hint = "Upload an image and press Launch, or:"
    empty_command = (
        "curl -H \"Authorization: Bearer $TOKEN\" -H 'Content-Type: application/json' "
        f"{settings.PUBLIC_URL}/api/v1/instances/ \\\n"
        '  -d \'{"name": "first", "image": "debian-12", "vcpus": 1, "memory_mb": 1024}\''
    )

    @property
    def hint_role(self) -> str:  # type: ignore[override]
        return Role.TENANT if self.actor.tenant else Role.OPERATOR

    @property
    def new(self) -> NewLink:  # type: ignore[override]
        return NewLink("Launch" if _may_act(self.actor) else "Dry run", "instance-new", Role.TENANT)

    def rows(self) -> QuerySet:
        return Instance.objects.visible_to(self.actor)

    @property
    def columns(self) -> list[Column]:  # type: ignore[override]
        return [
            Column("Instance", lambda row: Link(row.name, row.get_absolute_url()), "name"),
            Column("State", lambda row: Badge(row.shown_state), "state"),
            Column("Addresses", _addresses),
            Column("Tenant", lambda row: row.tenant.name, "tenant__name"),
            Column("Hypervisor", self._hypervisor, "hypervisor__host__name"),
            Column("Image", lambda row: row.image_name, "image_name"),
            Column("Size", lambda row: row.size_in_words, "memory_mb"),
            Column("Created", lambda row: row.created_at, "created_at"),
            Column("Reason", lambda row: Prose(row.shown_reason)),
        ]

    @property
    def bulk_actions(self) -> list[BulkAction]:  # type: ignore[override]
        role = Role.TENANT if self.actor.tenant else Role.OPERATOR
        return [
            BulkAction("Start", actions.start_instance, role, outcome=_outcome),
            BulkAction("Stop", actions.stop_instance, role, "Stop these instances?", _outcome),
            BulkAction("Force stop", actions.force_stop_instance, role, _POWER_THESE_OFF, _outcome),
            BulkAction("Delete", actions.delete_instance, role, _DELETE_THESE, _outcome),
        ]

    def _hypervisor(self, instance: Instance) -> Cell:
        if (host := instance.hypervisor) is None:
            return Cell("")
        has_page = self.actor.has(Role.VIEWER) and not host.host.retired_at
        return Link(host.label, host.get_absolute_url()) if has_page else Cell(host.label)


class InstancePage(ShowsFindings):
    template_name = "hypervisors/instance.html"
    section = "instances"
    role = Role.TENANT

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        instance = get_object_or_404(Instance.objects.visible_to(self.actor), pk=kwargs["pk"])
        self.title = instance.name
        is_owner = _may_act(self.actor)
        placements = history.placements(instance, self.actor)[::-1]
        findings = Finding.objects.open().filter(source=OWN_SOURCE, kind__startswith="instance.", subject=str(instance))
        return super().get_context_data(
            instance=instance,
            login=None
            if instance.state == State.FAILED or instance.goal == Instance.Goal.DELETED
            else login_to(instance),
            offered=[replace(button, role=Role.TENANT) for button in _buttons(instance)] if is_owner else [],
            findings=findings if self.actor.has(Role.VIEWER) and instance.state != State.DELETED else [],
            serial_log=Console.of(instance) if is_owner else None,
            placements=[(each, each.decision and charts.decision_chart(each.decision)) for each in placements],
            simulated=any(each.hypervisor.is_simulated for each in instance.attempts.select_related("hypervisor")),
        )


def _addresses(instance: Instance) -> Cell:
    seen = instance.shown_addresses
    return Badge(seen.state) if seen.state == addresses.UNKNOWN else Cell(", ".join(seen.ips))


def _outcome(instance: Instance) -> str:
    if instance.state != State.DELETED:
        return "under way"
    return "guest and disk remain on a retired host" if instance.reason else "done"


def _may_act(actor: Actor) -> bool:
    return bool(actor.tenant) or actor.has(Role.OPERATOR)


def _buttons(instance: Instance) -> list[Button]:
    switches = {
        State.RUNNING: [buttons.reboot, buttons.stop, buttons.force_stop],
        State.REBOOTING: [buttons.force_stop],
        State.STOPPING: [buttons.force_stop],
        State.STOPPED: [buttons.start],
        State.UNBOOTABLE: [buttons.stop, buttons.force_stop],
        State.LOST: [] if instance.remains else [buttons.start, buttons.stop],
    }.get(State(instance.state), [])
    return [] if instance.goal == Instance.Goal.DELETED else [each(instance) for each in (*switches, buttons.delete)]


class LaunchPage(Page):
    template_name = "hypervisors/launch.html"
    section = "instances"
    role = Role.TENANT

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        self.title = "Launch an instance" if _may_act(self.actor) else "Try a placement"
        tenant = Tenant.objects.filter(name=self.actor.tenant).first()
        allowances = quotas.allowances(tenant).values() if tenant else ()
        return super().get_context_data(
            form=kwargs.pop("form", None) or LaunchForm(initial=self.request.GET.dict(), actor=self.actor),
            may_launch=_may_act(self.actor),
            quotas=[(each.what, charts.gauge(each.used, each.limit)) for each in allowances if each.limit is not None],
            simulated=Hypervisor.objects.simulated().exists(),
            **kwargs,
        )

    def post(self, request: HttpRequest) -> HttpResponse:
        form, shown = LaunchForm(request.POST, actor=self.actor), {}
        try:
            if form.is_valid() and "dry_run" in request.POST:
                shown = self._dry_run(form)
            elif form.is_valid():
                key = submission_key(form.cleaned_data["key"], request.POST)
                return redirect(actions.create_instance(form.launch(), actor=self.actor, key=key)[0])
        except (ValidationError, Refusal) as error:
            show_on(form, error)
        form.renew_key()
        return self.render_to_response(self.get_context_data(form=form, **shown), status=400 if form.errors else 200)

    def _dry_run(self, form: LaunchForm) -> dict[str, Any]:
        draft = actions.draft_instance(form.launch(), actor=self.actor)
        answer = scheduling.dry_run(draft, form.cleaned_data["host"])
        return {
            "answer": answer,
            "why_not": answer.why_not and explanations.answer(answer.why_not),
            "chart": answer.decision and charts.decision_chart(answer.decision),
        }
