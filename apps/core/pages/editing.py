"""A page that makes or changes one row through its app's action, and the form fields that such pages share."""

from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone

from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Refusal
from apps.core.pages.base import Page
from trimtab_agent.shared.text import quoted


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


class WordsField(forms.CharField):
    """A list, typed with commas or spaces between its items."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return (super().to_python(value) or "").replace(",", " ").replace(";", " ").split()


class LabelsField(forms.CharField):
    """An object, typed as one key=value a line."""

    def __init__(self, **options: Any) -> None:
        widget = forms.Textarea({"rows": 3, "class": "code", "placeholder": "tier=front"})
        super().__init__(required=False, widget=widget, **{"help_text": "One key=value a line.", **options})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(f"{key}={item}" for key, item in value.items()) if isinstance(value, dict) else value

    def to_python(self, value: Any) -> Any:
        labels: dict[str, str] = {}
        for line in filter(str.strip, (super().to_python(value) or "").splitlines()):
            key, equals, item = (part.strip() for part in line.partition("="))
            if not equals or key in labels:
                raise ValidationError(f"{quoted(line)} " + ("repeats a key." if equals else "is not key=value."))
            labels[key] = item
        return labels


class MomentField(forms.DateTimeField):
    def __init__(self, **options: Any) -> None:
        widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")
        super().__init__(widget=widget, **options)


def from_now(**span: float) -> Callable[[], Any]:
    return lambda: timezone.now() + timedelta(**span)
