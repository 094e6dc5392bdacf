"""The form fields that several apps share."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone

from trimtab_agent.shared.text import quoted


class WordsField(forms.CharField):
    """A list, typed with commas or spaces between its items."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return (super().to_python(value) or "").replace(",", " ").replace(";", " ").split()


class LabelsField(forms.CharField):
    """An object, typed as one key=value a line."""

    def __init__(self, example: str = "tier=front", **options: Any) -> None:
        widget = forms.Textarea({"rows": 3, "class": "code", "placeholder": example})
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
