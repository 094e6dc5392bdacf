"""A page that makes or changes one row through its app's action."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Refusal
from apps.core.pages.base import Page


class EditPage(Page):
    """The URL's arguments pick the row; with none, the page makes a new one."""

    template_name = "form.html"
    role: str = Role.ADMIN
    noun: str
    intro = ""
    queryset: QuerySet
    form_class: type[forms.ModelForm]
    save_action: Callable[..., object]
    action_arguments: tuple[str, ...] = ()  # form fields that go to the action as arguments

    @cached_property
    def row(self) -> Any:
        return get_object_or_404(self.queryset, **self.kwargs) if self.kwargs else None

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Edit {self.noun}" if self.kwargs else f"New {self.noun}"

    def back_url(self) -> str:
        return reverse(self.section)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        filled_in = {} if self.kwargs else self.request.GET.dict()  # a link can fill in a new row's form
        return super().get_context_data(
            form=kwargs.get("form") or self.form_class(instance=self.row, initial=filled_in)
        )

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        form = None
        try:
            with writing():
                form = self.form_class(request.POST, instance=self.row)
                if form.is_valid():
                    arguments = {name: form.cleaned_data[name] for name in self.action_arguments}
                    type(self).save_action(form.instance, actor=self.actor, **arguments)
        except (ValidationError, Refusal) as error:
            assert form is not None
            show_on(form, error)
        if form.errors:
            return self.render_to_response(self.get_context_data(form=form), status=400)
        return self.saved(form.instance)

    def saved(self, row: Model) -> HttpResponse:
        messages.success(self.request, f"Saved the {self.noun} {row}.")
        return redirect(self.back_url())


def show_on(form: forms.BaseForm, error: Exception) -> None:
    by_field = getattr(error, "message_dict", None) or {NON_FIELD_ERRORS: getattr(error, "messages", [str(error)])}
    for name, problems in by_field.items():
        form.add_error(name if name in form.fields else None, ValidationError(problems))
