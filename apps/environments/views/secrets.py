from functools import cached_property
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from apps.agents.models import Environment
from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Refusal
from apps.core.pages.base import Page
from apps.core.pages.editing import show_on
from apps.environments.actions.secrets import set_secret
from apps.environments.forms import SecretForm
from apps.environments.models import Secret


class SetSecretPage(Page):
    template_name = "form.html"
    title = "Set a secret in"
    section = "environments"
    role = Role.ADMIN
    intro = "Nobody can read it back. If the latest revision reads it, it rolls out like a change of variables."

    @cached_property
    def row(self) -> Environment:
        return get_object_or_404(Environment, name=self.kwargs["name"])

    def back_url(self) -> str:
        return reverse("environment", args=[self.row.name])

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        key = self.request.GET.get("key", "")
        form = kwargs.get("form") or SecretForm(initial={"key": key, "replaces": _version(self._current(key))})
        return super().get_context_data(form=form)

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        typed = request.POST.copy()
        form = SecretForm(typed)
        try:
            with writing():
                if form.is_valid():
                    key, current = form.cleaned_data["key"], self._current(form.cleaned_data["key"])
                    is_another = current is None and key != request.GET.get("key", key)
                    if is_another or form.cleaned_data["replaces"] == _version(current):
                        return self._set(key, form.cleaned_data["value"])
                    typed["replaces"] = _version(current)
                    since = f"{current.updated_by} has set {key}" if current else f"{key} has been deleted"
                    form.add_error(None, f"{since}. Nothing was saved. To set it all the same, enter yours again.")
                    return self.render_to_response(self.get_context_data(form=form), status=409)
        except (ValidationError, Refusal) as error:
            show_on(form, error)
        return self.render_to_response(self.get_context_data(form=form), status=400)

    def _current(self, key: str) -> Secret | None:
        return next((each for each in Secret.current_in(self.row) if each.key == key), None)

    def _set(self, key: str, value: str) -> HttpResponse:
        outcome = set_secret(self.row, key, value, actor=self.actor)
        (messages.warning if outcome.held_back_by else messages.success)(self.request, f"Set {key}. {outcome}")
        return redirect(self.back_url())


def _version(secret: Secret | None) -> str:
    return secret.updated_at.isoformat() if secret else ""
