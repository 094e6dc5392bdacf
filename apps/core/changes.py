"""The change index, and the two kinds of transaction that go with it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from django.db import connection, transaction

from apps.core.models import ChangeIndex, Topic

FIRST_INDEX = 1


@dataclass
class _Write:
    last_index: int
    topics: set[str] = field(default_factory=set)


_write: ContextVar[_Write] = ContextVar("write")


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """A transaction that no other writer overlaps, on SQLite and PostgreSQL alike. Also a decorator.

    That is what lets a registration trust the token it has just read. Keep it short, and off the network.
    """
    if _write.get(None) is not None:
        yield
        return
    with transaction.atomic():
        counter, _ = ChangeIndex.objects.select_for_update().get_or_create(pk=1)
        write = _Write(counter.value)
        entered = _write.set(write)
        try:
            yield
        finally:
            _write.reset(entered)
        if write.topics:
            ChangeIndex.objects.update(value=counter.value + 1)
            Topic.objects.bulk_create(
                [Topic(name=name, index=counter.value + 1) for name in write.topics],
                update_conflicts=True,
                update_fields=["index"],
                unique_fields=["name"],
            )


def touch(*topics: str) -> int:
    """Announces, on commit, that these topics changed. Returns the index that they will have."""
    write = _write.get()
    write.topics.update(topics)
    return write.last_index + 1


def current_index() -> int:
    """Within `writing`, this counts what has been touched so far."""
    if write := _write.get(None):
        return write.last_index + bool(write.topics)
    return ChangeIndex.objects.values_list("value", flat=True).first() or FIRST_INDEX


def changed_since(index: int) -> dict[str, int]:
    with connection.cursor() as cursor:  # asked ten times a second, and the ORM would cost ten times the query
        cursor.execute(f'SELECT name, "index" FROM {Topic._meta.db_table} WHERE "index" > %s', [index])
        return dict(cursor.fetchall())


@contextlib.contextmanager
def snapshot() -> Iterator[None]:
    """Several reads that see one moment, without the write lock that `atomic` takes on SQLite."""
    if connection.in_atomic_block:
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("BEGIN" if connection.vendor == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")
