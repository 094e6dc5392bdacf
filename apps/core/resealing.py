"""Rewrites encrypted columns whole, and clears away the copies that the database keeps of what they held."""

from collections.abc import Callable, Sequence
from typing import Any

from django.apps import apps
from django.db import OperationalError, connection, models

from apps.core import sealing
from apps.core.changes import writing
from apps.core.models import ChangeIndex, Residue
from apps.core.sealed_fields import SealedField, sealed_fields

_KEYS_AT_ONCE = 1000


def rewrite(
    model: type[models.Model], fields: Sequence[SealedField], convert: Callable[[SealedField, bytes], bytes]
) -> int:
    """Passes each value's stored bytes through `convert`, and returns the number of rows that changed.

    Rows are read one at a time, since one may hold many megabytes.
    """
    quote = connection.ops.quote_name
    table, pk = quote(model._meta.db_table), quote(str(model._meta.pk.column))
    columns = [quote(str(field.column)) for field in fields]
    # In SQLite a column can still hold the text that it had under an earlier type.
    as_bytes = [f"CAST({column} AS {models.BinaryField().db_type(connection)})" for column in columns]
    read = f"SELECT {', '.join(as_bytes)} FROM {table} WHERE {pk} = %s"
    write = f"UPDATE {table} SET {', '.join(f'{column} = %s' for column in columns)} WHERE {pk} = %s"
    changed = 0
    last: list[Any] = []
    with connection.cursor() as cursor:
        while True:
            after = f"WHERE {pk} > %s" if last else ""
            cursor.execute(f"SELECT {pk} FROM {table} {after} ORDER BY {pk} LIMIT {_KEYS_AT_ONCE}", last)
            if not (keys := [key for (key,) in cursor.fetchall()]):
                return changed
            for key in keys:
                cursor.execute(read, [key])
                old = list(cursor.fetchone())
                new = [None if each is None else convert(field, each) for field, each in zip(fields, old, strict=True)]
                if new != old or connection.vendor == "sqlite":  # where even an empty text must become bytes
                    cursor.execute(write, [*new, key])
                changed += new != old
            last = keys[-1:]


@writing()
def reseal(key: str) -> int:
    """Encrypts every sealed field under another key, all or nothing. Returns the number of rows."""
    rows = 0
    for model in apps.get_models():
        if fields := sealed_fields(model):
            try:
                rows += rewrite(model, fields, lambda field, stored: field.seal(field.unseal(stored), key))
            except sealing.BrokenSeal:
                raise sealing.BrokenSeal(f"A value in the table {model._meta.db_table} is damaged.") from None
            Residue.objects.get_or_create(table=model._meta.db_table)
    ChangeIndex.objects.update(key_fingerprint=sealing.fingerprint(key))
    return rows


def scrub() -> None:
    """Outside a transaction. What it does not finish stays noted for the next call."""
    if not (tables := list(Residue.objects.values_list("table", flat=True))):
        return
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            for table in set(tables) & set(connection.introspection.table_names(cursor)):
                cursor.execute(f"VACUUM (FULL, ANALYZE) {connection.ops.quote_name(table)}")
        else:
            cursor.execute("VACUUM")  # writes every page anew, but only into the write-ahead log
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if cursor.fetchone()[0]:
                raise OperationalError("another process is in the middle of a long read")
    Residue.objects.filter(table__in=tables).delete()
