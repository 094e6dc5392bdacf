"""Entries to and from their table, in plain SQL: the ORM would take longer than the rest of a write."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connection

from apps.core.changes import EVERYTHING
from apps.core.models import Cursor, Topic
from apps.core.sealed_fields import sealed_fields
from apps.core.sql import fetch, one_of
from apps.kv.models.keys import Key, first_name_after
from trimtab_agent.shared.kv import Entry

REAPING = "reap tombstones"  # its `Cursor` has the index up to which deletions are forgotten
_TABLE = Key._meta.db_table
(_VALUE,) = sealed_fields(Key)
_DETAILS = ("flags", "lock_index", "session", "create_index", "modify_index", "deleted")
_ENTRY = f"name, value, {', '.join(_DETAILS)}"
_WITHOUT_VALUE = f"name, NULL, {', '.join(_DETAILS)}"
_REPLACE = ", ".join(f"{name} = excluded.{name}" for name in ("value", *_DETAILS, "modified_at", "modified_by"))
_AT_ONCE = 1000


class Written(NamedTuple):
    entry: Entry
    by: str


def named(names: Collection[str]) -> list[Entry]:
    """With tombstones, as in each read that does not say otherwise."""
    return [each for some in _parts(list(names)) for each in _select(_ENTRY, f"name IN {one_of(some)}", *some)]


def named_with_writers(names: Collection[str], since: datetime) -> list[Written]:
    """The writer is blank unless the write was after `since`."""
    query = f"SELECT CASE WHEN modified_at >= %s THEN modified_by ELSE '' END, {_ENTRY} FROM {_TABLE} WHERE name IN"
    found = (row for some in _parts(list(names)) for row in fetch(f"{query} {one_of(some)}", _stored(since), *some))
    return [Written(_entry(*row), by) for by, *row in found]


def under(prefix: str, *, with_values: bool = True) -> list[Entry]:
    return _select(_ENTRY if with_values else _WITHOUT_VALUE, *_range(prefix))


def existing_under(prefix: str) -> list[Entry]:
    where, *bounds = _range(prefix)
    return _select(_ENTRY, f"NOT deleted AND {where}", *bounds)


def sizes_under(prefix: str, most: int) -> list[int]:
    """Of the values that exist, as stored. It reads none of them."""
    where, *bounds = _range(prefix)
    query = f"SELECT length(value) FROM {_TABLE} WHERE NOT deleted AND {where} LIMIT %s"
    return [size for (size,) in fetch(query, *bounds, most)]


def changed_since(index: int) -> list[str]:
    return [name for (name,) in fetch(f"SELECT name FROM {_TABLE} WHERE modify_index > %s", index)]


def held_by(sessions: Collection[str]) -> list[Entry]:
    where = "session > '' AND session IN"  # the first half admits the partial index
    return [each for some in _parts(list(sessions)) for each in _select(_ENTRY, f"{where} {one_of(some)}", *some)]


def forgotten_up_to() -> int:
    """Up to this index there may have been deletions that no row tells of: they were reaped, or were a restore's."""
    reaped = f'SELECT "index" FROM {Cursor._meta.db_table} WHERE job = %s'
    restored = f'SELECT "index" FROM {Topic._meta.db_table} WHERE name = %s'
    return max((index for (index,) in fetch(f"{reaped} UNION ALL {restored}", REAPING, EVERYTHING)), default=0)


def save(written: Sequence[Written], at: datetime) -> None:
    when = _stored(at)
    with connection.cursor() as cursor:
        for some in _parts(written):
            rows = [(*_row(entry), when, by) for entry, by in some]
            cursor.execute(
                f"INSERT INTO {_TABLE} ({_ENTRY}, modified_at, modified_by) VALUES {', '.join(map(one_of, rows))} "
                f"ON CONFLICT (name) DO UPDATE SET {_REPLACE}",
                [column for row in rows for column in row],
            )


def delete_under(prefix: str, index: int, by: str, at: datetime) -> int:
    """Returns how many there were."""
    rows = Key.objects.existing().under(prefix)
    return rows.update(deleted=True, value=b"", session="", modify_index=index, modified_at=at, modified_by=by)


def _range(prefix: str) -> tuple[str, ...]:
    end = first_name_after(prefix)
    return ("name >= %s AND name < %s", prefix, end) if end else ("name >= %s", prefix)


def _select(columns: str, where: str, *parameters: object) -> list[Entry]:
    return [_entry(*row) for row in fetch(f"SELECT {columns} FROM {_TABLE} WHERE {where}", *parameters)]


def _entry(name: str, value: bytes | None, flags: str, *details: Any) -> Entry:
    return Entry(name, _VALUE.unseal(bytes(value or b"")), int(flags), *details)


def _row(entry: Entry) -> tuple[Any, ...]:
    details = entry.lock_index, entry.session, entry.create_index, entry.modify_index, entry.deleted
    return entry.key, _VALUE.seal(entry.value), str(entry.flags), *details


def _stored(moment: datetime) -> Any:
    return connection.ops.adapt_datetimefield_value(moment)


def _parts(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE)]
