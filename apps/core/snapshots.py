"""What people can edit of a row, with no secret in it. Versions, conflicts and the audit log are all made from this."""

import json
from dataclasses import dataclass
from typing import Any, cast

from django.contrib.auth.hashers import is_password_usable
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models.functions import Cast
from django.utils.crypto import salted_hmac

from apps.core.sealed_fields import SealedField


@dataclass(frozen=True)
class Tracked:
    """A model's `tracked` attribute, for what its fields do not say themselves.

    A model whose editable values are not its fields has a `tracked_values` method that returns them.
    """

    secret: tuple[str, ...] = ()  # fields that are kept out of sight, as sealed ones are
    ignored: tuple[str, ...] = ()  # fields that Django takes for editable, and no person sets
    parts: tuple[str, ...] = ()  # reverse relations that are edited along with the row
    named_by: str = ""  # the field that names it, when it is deleted along with another row


@dataclass(frozen=True)
class Snapshot:
    values: dict[str, Any]
    secrets: dict[str, Any]  # a fingerprint, one for each key of an object, or None when it is empty

    def changes_since(self, before: "Snapshot") -> dict[str, Any]:
        changes: dict[str, Any] = {
            name: {"from": before.values.get(name), "to": value}
            for name, value in self.values.items()
            if differ(value, before.values.get(name))
        }
        for name, now in self.secrets.items():
            if now != (was := before.secrets.get(name)):
                changes[name] = _secret_change(was, now)
        return changes

    def described(self) -> dict[str, Any]:
        """Of a secret, only that it is set, or its keys."""
        held = {name: mark for name, mark in self.secrets.items() if mark}
        return self.values | {name: sorted(mark) if isinstance(mark, dict) else "set" for name, mark in held.items()}


def own_snapshot(row: models.Model) -> Snapshot:
    """Of its own columns. The row must be as it is stored."""
    if custom := getattr(row, "tracked_values", None):
        return Snapshot(_plain(custom()), {})
    tracked, values, secrets = _tracked(row), {}, {}
    hidden = [row._meta.get_field(name) for name in tracked.secret]
    for field in row._meta.concrete_fields:
        if isinstance(field, SealedField) or field in hidden:
            secrets[field.name.removeprefix("sealed_")] = _fingerprint(row, field)
        elif field.editable and not field.primary_key and field.name not in tracked.ignored:
            value = getattr(row, field.name)
            values[field.name] = str(value) if isinstance(value, models.Model) else value
    return Snapshot(_plain(values), secrets)


def snapshot(row: models.Model) -> Snapshot:
    """With the related rows that are edited along with it."""
    whole = own_snapshot(row)
    for relation in (*row._meta.many_to_many, *map(row._meta.get_field, _tracked(row).parts)):
        if relation.one_to_one:  # until it is saved, its defaults apply
            part = own_snapshot(getattr(row, relation.name, None) or cast(Any, relation.related_model)())
            whole = Snapshot(whole.values | part.values, whole.secrets | part.secrets)
        else:
            whole.values[relation.name] = sorted(map(str, getattr(row, relation.name).all()))
    return whole


def deleted_with(row: models.Model) -> dict[str, list[str]]:
    """The names of the rows that go when it does, by relation."""
    found = {}
    for relation in row._meta.related_objects:
        if name := getattr(relation.related_model, "tracked", Tracked()).named_by:
            found[relation.name] = sorted(set(getattr(row, relation.name).values_list(name, flat=True)))
    return {relation: names for relation, names in found.items() if names}


def version_of(row: models.Model) -> str:
    whole = snapshot(row)
    return _digest(row._meta.label, row.pk, whole.values, whole.secrets)


def differ(one: object, other: object) -> bool:
    """As JSON, in which 1, 1.0 and true are three values. Python takes them for one."""
    return _json(one) != _json(other)


def _tracked(row: models.Model) -> Tracked:
    return getattr(row, "tracked", Tracked())


def _fingerprint(row: models.Model, field: models.Field) -> str | dict[str, str] | None:
    """An object, such as variables, has one for each key, so that a change can name its keys.

    Any other secret's is of its ciphertext or salted hash: writing a guess never brings a version back.
    """
    value = getattr(row, field.name)
    if not value or (field.name == "password" and not is_password_usable(value)):
        return None
    if isinstance(value, dict):
        return {key: _digest(row._meta.label, row.pk, field.name, key, item) for key, item in value.items()}
    if isinstance(field, SealedField):
        stored = type(row)._base_manager.filter(pk=row.pk).values_list(Cast(field.name, models.BinaryField()))
        value = [bytes(ciphertext).hex() for (ciphertext,) in stored]
    return _digest(value)


def _secret_change(was: Any, now: Any) -> str | dict[str, list[str]]:
    if not isinstance(was or now, dict):
        return "set" if now else "removed"
    was, now = was or {}, now or {}
    keys = {
        "added": now.keys() - was.keys(),
        "changed": {key for key in now.keys() & was.keys() if now[key] != was[key]},
        "removed": was.keys() - now.keys(),
    }
    return {how: sorted(names) for how, names in keys.items() if names}


def _digest(*parts: object) -> str:
    return salted_hmac(__name__, _json(parts), algorithm="sha256").hexdigest()[:32]


def _json(value: object) -> str:
    return json.dumps(value, cls=DjangoJSONEncoder, sort_keys=True)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(values, cls=DjangoJSONEncoder))
