"""Rows to and from lines of JSON, the same on SQLite and PostgreSQL.

Models are taken as the migrations describe them, so a backup loads into the schema that it came from, and is then
migrated like any database.
"""

import base64
from collections.abc import Callable, Iterable
from itertools import islice
from typing import IO, Any

import msgspec
from django.core.management.color import no_style
from django.db import connection, models
from django.db.migrations.loader import MigrationLoader
from django.db.models import ExpressionWrapper, F

from apps.core.sealed_fields import SealedField, Stored, sealed_fields
from project.backups.layout import Table

Migration = tuple[str, str]
Model = type[models.Model]
_DJANGOS_OWN = {"admin", "auth", "contenttypes", "sessions"}  # logins end with a restore, and migrating fills the rest
_BATCH = 200


def unknown_among(migrations: Iterable[Migration], loader: MigrationLoader) -> list[str]:
    return sorted(".".join(key) for key in migrations if key not in loader.graph.nodes and key[0] not in _DJANGOS_OWN)


def last_applied(loader: MigrationLoader) -> list[Migration]:
    applied = [key for key in loader.applied_migrations if key[0] not in _DJANGOS_OWN]
    followed = {parent.key for key in applied for parent in loader.graph.node_map[key].parents if parent[0] == key[0]}
    return sorted(set(applied) - followed)


def models_at(migrations: list[Migration], loader: MigrationLoader) -> dict[str, Model]:
    state = loader.project_state(migrations)
    every = state.apps.get_models(include_auto_created=True)
    return {model._meta.label_lower: model for model in every if model._meta.app_label not in _DJANGOS_OWN}


def dump(model: Model, lines: IO[bytes]) -> Table:
    columns, count = [field.attname for field in model._meta.concrete_fields], 0
    sealed = {field.attname for field in sealed_fields(model)}  # these stay encrypted
    stored = [ExpressionWrapper(F(name), models.BinaryField()) if name in sealed else name for name in columns]
    for row in model._base_manager.order_by().values_list(*stored).iterator(_BATCH):
        lines.write(msgspec.json.encode(row) + b"\n")
        count += 1
    return Table(columns, count)


def empty(tables: Iterable[Model]) -> None:
    """Migrations make built-in rows, which the backup has too."""
    with connection.cursor() as cursor:
        for model in tables:
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(model._meta.db_table)}")


def load(model: Model, columns: list[str], lines: Iterable[bytes]) -> int:
    """Within a transaction, at whose end the foreign keys are checked."""
    fields = {field.attname: field for field in model._meta.concrete_fields}
    readers = {name: _reader(fields[name]) for name in columns}
    rows = (
        model(**{name: read(value) for (name, read), value in zip(readers.items(), values, strict=True)})
        for values in map(msgspec.json.decode, lines)
    )
    count = 0
    while batch := list(islice(rows, _BATCH)):
        count += len(model._base_manager.bulk_create(batch))
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), [model]):
            cursor.execute(statement)
    return count


def _reader(field: models.Field) -> Callable[[Any], Any]:
    if isinstance(field, SealedField):
        return lambda value: None if value is None else Stored(base64.b64decode(value))
    return (lambda value: value) if isinstance(field, models.JSONField) else field.to_python
