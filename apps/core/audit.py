"""The audit log, and saving or deleting a row with an entry in it."""

import json
from collections.abc import Mapping

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models

from apps.core.actor import Actor
from apps.core.models import AuditEntry
from apps.core.sealed_fields import sealed_fields
from apps.core.snapshots import deleted_with, own_snapshot
from apps.core.templatetags.console import plain_json

EMPTY: tuple[object, ...] = ("", None, [], {})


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
    if stored is None:
        row.save()
        detail = {name: value for name, value in own_snapshot(row).described().items() if value not in EMPTY}
    else:
        before = own_snapshot(stored)
        row.save(update_fields=_to_write(row, stored))
        detail = own_snapshot(row).changes_since(before)
    detail |= also or {}
    if stored is None or detail:
        entry(actor, f"{_noun(row)}.{'update' if stored else 'create'}", row, host, detail).save()


def delete(row: models.Model, actor: Actor, *, host: str = "") -> None:
    entry(actor, f"{_noun(row)}.delete", row, host, own_snapshot(row).described() | deleted_with(row)).save()
    row.delete()


def in_words(detail: Mapping[str, object]) -> str:
    def plain(value: object) -> str:
        if isinstance(value, dict) and value.keys() == {"from", "to"}:
            return f"{plain(value['from'])} → {plain(value['to'])}"
        return plain_json(value)

    return "; ".join(f"{name}: {plain(value)}" for name, value in detail.items())


def _noun(row: models.Model) -> str:
    return str(row._meta.verbose_name).replace(" ", "-")


def _to_write(row: models.Model, stored: models.Model) -> list[str]:
    """Not a sealed value that is as it was: encrypted anew, it would look changed."""
    same = [
        field
        for field in sealed_fields(type(row))
        if field.to_bytes(getattr(row, field.name)) == field.to_bytes(getattr(stored, field.name))
    ]
    return [field.name for field in row._meta.concrete_fields if not field.primary_key and field not in same]
