from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone

from apps.agents.models import Host
from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.pages.base import Page
from apps.core.pages.editing import show_on
from apps.core.pages.fields import MomentField
from apps.core.questions import stakes_of
from apps.core.validators import validate_one_line
from apps.maintenance import actions, buttons, questions
from apps.maintenance.limits import LIMITS


class MaintenanceForm(forms.Form):
    reason = forms.CharField(
        max_length=256,
        validators=[validate_one_line],
        widget=forms.TextInput({"autofocus": True}),
        help_text="Colleagues see it wherever the host shows, and so do readers of the catalog.",
    )
    until = MomentField(label="Ends (UTC)", help_text="All returns by itself then, and what is still wrong alerts.")
    about = forms.CharField(widget=forms.HiddenInput, required=False)


class MaintenancePage(Page):
    template_name = "maintenance/form.html"
    section = "hosts"
    role = Role.OPERATOR

    @cached_property
    def host(self) -> Host:
        return get_object_or_404(Host.objects.in_service(), name=self.kwargs["name"])

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Maintenance of {self.host}"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        host = self.host
        until = host.maintenance_until or timezone.now() + actions.USUAL
        initial = {"reason": host.maintenance_reason, "until": until, "about": buttons.mark(host)}
        watched = host.agents.filter(revoked_at=None, kind__in=LIMITS).order_by("kind")
        among_limits = list(questions.what_goes_on([host]))
        return super().get_context_data(
            host=host,
            form=kwargs.get("form") or MaintenanceForm(initial=initial),
            effects=[each for each in stakes_of(actions.set_maintenance, [host]) if each not in among_limits],
            limits=[LIMITS[agent.kind].for_agent(agent) for agent in watched],
        )

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        form, status = MaintenanceForm(request.POST.copy()), 400
        try:
            with writing():
                host = self.host
                if form.is_valid():
                    until, reason, about = (form.cleaned_data[each] for each in ("until", "reason", "about"))
                    is_repeated = (until, reason) == (host.maintenance_until, host.maintenance_reason)
                    if is_repeated or about in ("", buttons.mark(host)):
                        actions.set_maintenance(host, actor=self.actor, until=until, reason=reason)
                        return redirect(host)
                    form.add_error(None, f"{questions.changed(host)} Nothing was done. Press again to go ahead.")
                    form.data["about"], status = buttons.mark(host), 409  # type: ignore[index]
        except ValidationError as error:
            show_on(form, error)
        return self.render_to_response(self.get_context_data(form=form), status=status)
