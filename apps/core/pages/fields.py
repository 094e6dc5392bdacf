"""The form fields that several apps share."""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import msgspec
from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone

from trimtab_agent.shared.documents import load_json
from trimtab_agent.shared.text import CURLY_QUOTES, ODD_SPACES, lookalike, quoted
from trimtab_agent.shared.tree import BadInput

_LABEL_SLIPS = {
    f"^[\"'{CURLY_QUOTES}]": "has quotes that would be kept. Remove them",
    r"[,;\s][\w./-]+=": "seems to hold two labels. Give each its own line",
    r"\s#": "ends in a comment. Move it to its own line",
    r"[,;]$": "ends in a separator. Remove it",
    f"[{ODD_SPACES}]": "holds an invisible character. Type it again",
}


class WordsField(forms.CharField):
    """A list, typed with commas or spaces between its items."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return (super().to_python(value) or "").replace(",", " ").replace(";", " ").split()


class LabelsField(forms.CharField):
    """An object, typed as one key=value a line. A value in double quotes is JSON text."""

    def __init__(self, example: str = "tier=front", **options: Any) -> None:
        widget = forms.Textarea({"rows": 3, "class": "code", "placeholder": example})
        super().__init__(
            required=False, strip=False, widget=widget, **{"help_text": "One key=value a line.", **options}
        )

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return "\n".join(
            f"{key}={json.dumps(item, ensure_ascii=False) if _doubt(item) or item != item.strip() else item}"
            for key, item in value.items()
        )

    def to_python(self, value: Any) -> Any:
        labels: dict[str, str] = {}
        for number, line in enumerate((super().to_python(value) or "").removeprefix("\ufeff").splitlines(), 1):
            key, equals, item = (part.strip() for part in line.partition("="))
            if not line.strip() or key.startswith("#"):
                continue
            where = f"Line {number}, {quoted(line)},"
            if not equals or key in labels:
                raise ValidationError(f"{where} " + ("repeats a key." if equals else "is not key=value."))
            if cause := lookalike(key):
                raise ValidationError(f"{where} has a bad key: {cause}.")
            try:
                labels[key] = msgspec.json.decode(item.encode(errors="surrogatepass"), type=str)
            except ValueError:
                if cause := _doubt(item):
                    raise ValidationError(f"{where} {cause}, or put the value in double quotes.") from None
                labels[key] = item
        return labels


def _doubt(value: str) -> str:
    """Why a bare value is hardly meant as typed. A label that is a little off matches nothing, and nothing says so."""
    return next((cause for slip, cause in _LABEL_SLIPS.items() if re.search(slip, value)), "")


class ObjectField(forms.CharField):
    """JSON rather than YAML, in which 0644 and `no` change their meaning unseen."""

    def __init__(self, example: str, help_text: str, rows: int = 7) -> None:
        widget = forms.Textarea({"rows": rows, "class": "code", "placeholder": example, "spellcheck": "false"})
        super().__init__(required=False, strip=False, widget=widget, help_text=help_text)

    def prepare_value(self, value: Any) -> Any:
        return (json.dumps(value, indent=2, ensure_ascii=False) if value else "") if isinstance(value, dict) else value

    def to_python(self, value: Any) -> Any:
        text = (super().to_python(value) or "").rstrip()
        try:
            return load_json(text or "{}")
        except BadInput as error:
            raise ValidationError(f"This cannot be used: {error}.") from None


class MomentField(forms.DateTimeField):
    def __init__(self, **options: Any) -> None:
        widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")
        super().__init__(widget=widget, **options)


def from_now(**span: float) -> Callable[[], Any]:
    return lambda: timezone.now() + timedelta(**span)
