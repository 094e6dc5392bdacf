"""The audit log, and saving or deleting a row with an entry in it."""

import json
from collections.abc import Mapping
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models

from apps.core.actor import Actor
from apps.core.models import AuditEntry


def record(actor: Actor, action: str, target: object, *, host: str = "", **detail: object) -> None:
    entry(actor, action, target, host, detail).save()


def entry(actor: Actor, action: str, target: object, host: str, detail: Mapping[str, object]) -> AuditEntry:
    """Not saved yet, for one who has many to save."""
    return AuditEntry(
        actor_kind=actor.kind,
        actor=actor.name,
        action=action,
        target=str(target),
        host=host,
        detail=json.loads(json.dumps(detail, cls=DjangoJSONEncoder)),
    )


def save(row: models.Model, actor: Actor, *, host: str = "", also: dict[str, object] | None = None) -> None:
    """Validates and saves. The entry holds what changed, and `also`; a save that changes nothing leaves none."""
    row.full_clean()
    stored = None if row._state.adding else type(row)._default_manager.get(pk=row.pk)
    before, after = _values(stored) if stored else {}, _values(row)
    row.save()
    detail = dict(also or {})
    if stored is None:
        detail |= {name: value for name, value in after.items() if value not in ("", None, [], {})}
    else:
        detail |= {name: {"from": before[name], "to": value} for name, value in after.items() if value != before[name]}
    if stored is None or detail:
        record(actor, f"{_noun(row)}.{'update' if stored else 'create'}", row, host=host, **detail)


def delete(row: models.Model, actor: Actor, *, host: str = "") -> None:
    record(actor, f"{_noun(row)}.delete", row, host=host, **_values(row))
    row.delete()


def _noun(row: models.Model) -> str:
    return str(row._meta.verbose_name).replace(" ", "-")


def _values(row: models.Model) -> dict[str, Any]:
    """What a person can set. Digests are not editable, and a password's hash stays out too."""
    fields = [field for field in row._meta.concrete_fields if field.editable and not field.primary_key]
    values = {field.name: getattr(row, field.name) for field in fields if field.name not in ("password", "host")}
    return {name: str(value) if isinstance(value, models.Model) else value for name, value in values.items()}
