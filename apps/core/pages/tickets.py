"""The hidden field in which a form carries what it showed, and what follows when it comes back."""

import json
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from django import forms
from django.core import signing
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.http import QueryDict
from django.utils.crypto import salted_hmac
from django.utils.text import capfirst

from apps.core.pages.fields import ObjectField
from apps.core.snapshots import Snapshot, differ, snapshot

FIELD = "version"
RETYPE = "Enter this again: a secret is never sent back to the browser. To go without it, open the form anew."


@dataclass(frozen=True)
class Ticket:
    """Signed, and holding no secret."""

    values: dict[str, Any] = field(default_factory=dict)  # these two are the row's snapshot
    secrets: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # a digest of what each field began with
    retype: list[str] = field(default_factory=list)  # secrets that were typed in a try that failed
    nonce: str = field(default_factory=lambda: new_nonce())

    @classmethod
    def of(cls, row: Model | None, form: forms.BaseForm) -> "Ticket":
        """For an unbound form."""
        return cls(**asdict(snapshot(row)), inputs=_inputs(form)) if row else cls()

    @classmethod
    def read(cls, data: QueryDict) -> "Ticket":
        """One that is missing, or cannot be read, as after a change of the secret key, matches no row."""
        if FIELD not in data:
            return cls()
        try:
            return cls(**signing.loads(str(data[FIELD]), salt=__name__))
        except signing.BadSignature:
            return cls(nonce=str(data[FIELD]))

    def __str__(self) -> str:
        return signing.dumps(asdict(self), salt=__name__, compress=True)

    def changes_since(self, shown: "Ticket") -> dict[str, Any]:
        return Snapshot(self.values, self.secrets).changes_since(Snapshot(shown.values, shown.secrets))

    def rebased(self, typed: forms.BaseForm, present: forms.BaseForm, changes: dict[str, Any]) -> QueryDict:
        """What was typed, with today's value in each field that was left alone. Saving it undoes nothing unseen."""
        data = QueryDict(mutable=True)
        for name, digest in _inputs(typed).items():
            data.setlist(name, _as_sent((present if digest == self.inputs.get(name) else typed)[name]))
        for name in changes.keys() & typed.fields.keys():
            if isinstance(typed.fields[name], ObjectField) and (added := changes[name].get("added")):
                with suppress(ValidationError):  # the form says what is wrong, and the conflict what would go
                    mine = typed.fields[name].clean(data.get(name)) or {}
                    theirs = {key: present[name].initial[key] for key in added}
                    data[name] = json.dumps(theirs | mine, indent=2, ensure_ascii=False, sort_keys=True)
        return data


def new_nonce() -> str:
    return secrets.token_hex(16)


def submission_key(nonce: str, data: QueryDict) -> str:
    """The same for a double click, and another once anything is typed. Without the nonce, it gives no secret away."""
    typed = sorted((name, values) for name, values in data.lists() if name != "csrfmiddlewaretoken")
    return salted_hmac(__name__, json.dumps(typed), secret=nonce, algorithm="sha256").hexdigest()


def typed_secrets(form: forms.BaseForm) -> list[str]:
    """The fields that will come back empty."""
    return [each.name for each in form if isinstance(each.field.widget, forms.PasswordInput) and each.data]


def require_again(form: forms.BaseForm, names: list[str]) -> None:
    for name in form.fields.keys() & names:
        form.fields[name].required = True
        form.fields[name].error_messages = {**form.fields[name].error_messages, "required": RETYPE}


def difference(changes: dict[str, Any], form: forms.BaseForm) -> list[tuple[str, str, str]]:
    """Each change as its label, the value that was shown and the present one."""
    rows = []
    for name, change in changes.items():
        label = str(form[name].label) if name in form.fields else capfirst(name.replace("_", " "))
        if isinstance(change, str):
            rows.append((label, "Not shown", "Set anew" if change == "set" else "Removed"))
        elif "to" in change:
            rows.append((label, _words(change["from"]), _words(change["to"])))
        else:
            keys = (f"{capfirst(how)}: {', '.join(names)}." for how, names in change.items())
            rows.append((label, "Not shown", " ".join(keys) + _undone(change, form, name)))
    return rows


def _undone(change: dict[str, list[str]], form: forms.BaseForm, name: str) -> str:
    """Of an object whose values the conflict does not show."""
    if name not in form.fields:
        return ""
    mine, theirs = form.cleaned_data.get(name) or {}, form[name].initial or {}
    keys = sorted(key for names in change.values() for key in names)
    effects = {
        "removes": [key for key in keys if key in theirs and key not in mine],
        "overwrites": [key for key in keys if key in theirs and key in mine and differ(mine[key], theirs[key])],
        "brings back": [key for key in keys if key in mine and key not in theirs],
    }
    return "".join(f" Saving {effect} {', '.join(names)}." for effect, names in effects.items() if names)


def _words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, "", [], {}):
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _inputs(form: forms.BaseForm) -> dict[str, str]:
    sent = {each.name: sorted(text.replace("\r\n", "\n").strip() for text in _as_sent(each) if text) for each in form}
    return {name: salted_hmac(__name__, json.dumps(texts)).hexdigest()[:16] for name, texts in sent.items()}


def _as_sent(bound: forms.BoundField) -> list[str]:
    """What a browser sends for the field as it stands."""
    widget, value = bound.field.widget, bound.value()
    if isinstance(widget, forms.CheckboxInput):
        return ["on"] if value else []
    shown: Any = widget.format_value(value)
    return shown if isinstance(shown, list) else [str(shown or "")]
