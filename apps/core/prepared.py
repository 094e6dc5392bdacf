"""Queries that are built once. The ORM spends several times as long building a small query as running it."""

import functools
import itertools
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections
from django.db.models import Expression, Field, Model, QuerySet

T = TypeVar("T")
Key = int | str | UUID | None
MOST_KEYS = 512  # in one query
_Runner = Callable[[list[Any]], list[Any]]


class Prepared(Generic[T]):
    """For the reads that every agent's message makes. Call it with a key, or a collection of keys, for each argument.

    `build` is given placeholders, so it may put its arguments in filters but never look at them. There may be one
    collection, for an `__in`. Order holds only within each `MOST_KEYS` of it.
    """

    def __init__(self, build: Callable[..., QuerySet[Any, T]]) -> None:
        self._build = build

    def __call__(self, *arguments: Key | Collection[Key]) -> list[T]:
        for position, argument in enumerate(arguments):
            if not isinstance(argument, Key):
                keys, before, after = list(set(argument)), arguments[:position], arguments[position + 1 :]
                parts = (keys[start : start + MOST_KEYS] for start in range(0, len(keys), MOST_KEYS))
                return [row for part in parts for row in self._run([*before, _padded(part), *after])]
        return self._run(list(arguments))

    def first(self, *arguments: Key) -> T | None:
        """Of a query that finds one row at most."""
        return next(iter(self(*arguments)), None)

    def _run(self, arguments: list[Any]) -> list[T]:
        connection = connections[DEFAULT_DB_ALIAS]
        runners = vars(connection).setdefault("prepared", {})  # a compiler belongs to one thread's connection
        shape = (self, *(len(each) if isinstance(each, list) else None for each in arguments))
        if shape not in runners:
            runners[shape] = _compile(self._build(*_placeholders(arguments)))
        keys = [key for each in arguments for key in (each if isinstance(each, list) else [each])]
        if not connection.features.has_native_uuid_field:
            keys = [key.hex if isinstance(key, UUID) else key for key in keys]
        return runners[shape](keys)


def store(row: Model, *names: str) -> None:
    """As `save(update_fields=names)` does, or with no names `save()`, for a model with no `save` of its own."""
    if row._state.adding:
        row.save()
        return
    connection = connections[DEFAULT_DB_ALIAS]
    sql, fields = _update(type(row), names)
    with _cursor(connection, sql) as cursor:
        cursor.execute(sql, [each.get_db_prep_save(each.pre_save(row, False), connection) for each in fields])
        if not cursor.rowcount:
            raise DatabaseError(f"The {row._meta.verbose_name} {row.pk} has gone, and cannot be stored.")


def _cursor(connection: Any, sql: str) -> AbstractContextManager[Any]:
    """Django's own writes the parameters into the text, so PostgreSQL would plan the statement anew each time.

    Each statement keeps its cursor, which keeps what it has worked out about the parameters and columns.
    """
    if connection.vendor != "postgresql" or connection.queries_logged:  # the log needs that text
        return connection.cursor()
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    cursors = vars(connection.connection).setdefault("kept_cursors", {})
    if sql not in cursors:
        with connection.wrap_database_errors:
            cursors[sql] = nullcontext(connection._prepare_cursor(connection.Database.Cursor(connection.connection)))
    return cursors[sql]


@functools.cache
def _update(model: type[Model], names: tuple[str, ...]) -> tuple[str, list[Field]]:
    meta: Any = model._meta
    fields = [meta.get_field(name) for name in names] or [each for each in meta.concrete_fields if not each.primary_key]
    columns = ", ".join(f'"{each.column}" = %s' for each in fields)
    return f'UPDATE "{meta.db_table}" SET {columns} WHERE "{meta.pk.column}" = %s', [*fields, meta.pk]


def attach(row: Model, relation: str, related: list[Any]) -> None:
    """Leaves `row` as `prefetch_related(relation)` would."""
    loaded = getattr(row, relation).model._default_manager.all()
    loaded._result_cache, loaded._prefetch_done = related, True
    vars(row).setdefault("_prefetched_objects_cache", {})[relation] = loaded


class _Placeholder(Expression):
    def __init__(self, positions: list[int]) -> None:
        super().__init__(output_field=Field())
        self.positions = positions

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return f"({', '.join(['%s'] * len(self.positions))})", [_Position(each) for each in self.positions]


class _Position(int):
    """Stands among a statement's parameters for the key at this place."""


def _padded(keys: list[Key]) -> list[Key]:
    """To a power of two, so that few shapes are compiled."""
    return keys + keys[:1] * ((1 << (len(keys) - 1).bit_length()) - len(keys))


def _placeholders(arguments: list[Any]) -> list[Any]:
    positions = itertools.count()
    sizes = (len(each) if isinstance(each, list) else 1 for each in arguments)
    return [_Placeholder(list(itertools.islice(positions, size))) for size in sizes]


def _compile(queryset: Any) -> _Runner:
    """Django still makes the rows, with a compiler that is handed its earlier work and the database's answer."""
    compiler = queryset.query.get_compiler(queryset.db)
    sql, parameters = compiler.as_sql()
    converters = compiler.get_converters([column[0] for column in compiler.select[: compiler.col_count]])
    compiler.get_converters = lambda _: converters
    compiler.has_composite_fields = lambda _: False
    queryset.query.get_compiler = lambda *_, **__: compiler

    def run(keys: list[Any]) -> list[Any]:
        with _cursor(compiler.connection, sql) as cursor:
            cursor.execute(sql, [keys[each] if isinstance(each, _Position) else each for each in parameters])
            batches = [cursor.fetchall()]
        if not batches[0]:
            return []
        compiler.execute_sql = lambda *_, **__: [batches.pop()]
        return list(queryset._iterable_class(queryset))

    return run
