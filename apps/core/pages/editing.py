"""A page that makes or changes one row through its app's action: once, and only as its author saw it."""

from collections.abc import Callable
from dataclasses import replace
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
from apps.core.models import Submission
from apps.core.pages import tickets
from apps.core.pages.base import Page
from apps.core.pages.tickets import Ticket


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
        return self.find_row()

    def find_row(self) -> Any:
        return get_object_or_404(self.queryset, **self.kwargs) if self.kwargs else None

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Edit {self.noun}" if self.kwargs else f"New {self.noun}"

    def back_url(self) -> str:
        return reverse(self.section)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        if "form" in kwargs:
            return super().get_context_data(**kwargs)
        filled_in = {} if self.row else self.request.GET.dict()  # a link can fill in a new row's form
        form = self.form_class(instance=self.row, initial=filled_in)
        return super().get_context_data(form=form, ticket=Ticket.of(self.row, form))

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        shown = Ticket.read(request.POST)
        key = tickets.submission_key(shown.nonce, request.POST)
        form, changes = None, {}
        try:
            with writing():
                if Submission.objects.filter(key=key).exists():
                    return self._repeated()
                present = self.form_class(instance=self.row)
                ticket = Ticket.of(self.row, present)
                form = self.form_class(request.POST, instance=self.find_row())  # a copy, since validation changes it
                if changes := ticket.changes_since(shown):
                    form = self.form_class(shown.rebased(form, present, changes), instance=form.instance)
                tickets.require_again(form, shown.retype)
                if form.is_valid() and not changes:
                    self.save(form)
                    Submission.objects.create(key=key)
        except (ValidationError, Refusal) as error:
            if form is None:
                raise
            show_on(form, error)
        if form.errors or changes:
            return self._returned(form, replace(ticket, retype=shown.retype), changes)
        return self.saved(form.instance)

    def save(self, form: forms.ModelForm) -> None:
        arguments = {name: form.cleaned_data[name] for name in self.action_arguments}
        type(self).save_action(form.instance, actor=self.actor, **arguments)

    def _returned(self, form: forms.ModelForm, ticket: Ticket, changes: dict[str, Any]) -> HttpResponse:
        ticket = replace(ticket, retype=sorted({*ticket.retype, *tickets.typed_secrets(form)}))
        for name in (form.fields.keys() & ticket.retype) - form.errors.keys():
            form.add_error(name, tickets.RETYPE)
        context = self.get_context_data(form=form, ticket=ticket, conflict=tickets.difference(changes, form))
        return self.render_to_response(context, status=409 if changes else 400)

    def _repeated(self) -> HttpResponse:
        messages.success(self.request, "This form had been saved already, so nothing more was done.")
        return redirect(reverse(self.section))

    def saved(self, row: Model) -> HttpResponse:
        messages.success(self.request, f"Saved the {self.noun} {row}.")
        return redirect(self.back_url())


def show_on(form: forms.BaseForm, error: Exception) -> None:
    by_field = getattr(error, "message_dict", None) or {NON_FIELD_ERRORS: getattr(error, "messages", [str(error)])}
    for name, problems in by_field.items():
        form.add_error(name if name in form.fields else None, ValidationError(problems))
