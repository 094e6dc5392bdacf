"""The change index, and the two kinds of transaction that go with it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Model, QuerySet

from apps.core import sealing
from apps.core.batches import batches
from apps.core.models import ChangeIndex, Cursor, Topic
from apps.core.notifications import notify

Row = TypeVar("Row", bound=Model)
FIRST_INDEX = 1
EVERYTHING = "*"  # a topic that moves all others with it, also those that have no row
# These statements are plain SQL because every write and every look runs them, and the ORM would cost ten times as much.
_INDEX, _TOPICS = ChangeIndex._meta.db_table, Topic._meta.db_table
# Those who wait for a row that keeps changing can be overtaken for ever. An advisory lock serves them in order.
_IN_TURN = f", pg_advisory_xact_lock('{_INDEX}'::regclass::bigint) FOR UPDATE OF {_INDEX}"
_TOPICS_AT_ONCE = 400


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
        write = _Write(_lock_index())
        entered = _write.set(write)
        try:
            yield
        finally:
            _write.reset(entered)
        if write.topics:
            _announce(write.topics, write.last_index + 1)


def for_each_under_lock(
    rows: QuerySet[Row], change: Callable[[Row], object], is_due: Callable[[Row], object] = lambda _: True
) -> None:
    """Looks without the lock, since a job mostly finds nothing. Each row is read again in a write of its own."""
    for (key,) in batches([row.pk for row in rows.all() if is_due(row)], 1):
        with writing():
            for row in filter(is_due, rows.filter(pk=key)):
                change(row)


def _lock_index() -> int:
    """Also keeps out a process whose key has been replaced: nobody could read what it wrote."""
    lock = _IN_TURN if connection.vendor == "postgresql" else ""  # on SQLite, beginning the transaction took it
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT value, key_fingerprint FROM {_INDEX}{lock}")
        row = cursor.fetchone()
    if row is None:
        ChangeIndex.objects.get_or_create(pk=1)
        return _lock_index()
    index, fingerprint = row
    sealing.require_key(fingerprint)
    if not fingerprint:
        ChangeIndex.objects.update(key_fingerprint=sealing.fingerprint(settings.SECRET_KEY))
    return index


def _announce(topics: set[str], index: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {_INDEX} SET value = %s", [index])
        for names in batches(list(topics), _TOPICS_AT_ONCE):
            cursor.execute(
                f'INSERT INTO {_TOPICS} (name, "index") VALUES {", ".join([f"(%s, {index:d})"] * len(names))} '
                'ON CONFLICT (name) DO UPDATE SET "index" = excluded."index"',
                names,
            )
    notify()


def touch(*topics: str) -> int:
    """Announces, on commit, that these topics changed, which wakes whoever follows them. Returns their index."""
    write = _write.get()
    write.topics.update(topics)
    return write.last_index + 1


def own_index() -> int:
    """Within `writing`. An index above all that this write has given out. It counts only if a topic is touched."""
    write = _write.get()
    write.last_index += 1
    return write.last_index + 1


def raise_index(least: int) -> int:
    """Within `writing`. Moves every topic to at least this index, and returns the one that they will have."""
    write = _write.get()
    write.last_index = max(write.last_index, least - 1)
    return touch(EVERYTHING)


def current_index() -> int:
    """Within `writing`, this counts what has been touched so far."""
    if write := _write.get(None):
        return write.last_index + bool(write.topics)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT value FROM {_INDEX}")
        row = cursor.fetchone()
    return row[0] if row else FIRST_INDEX


def changed_since(index: int) -> dict[str, int]:
    with connection.cursor() as cursor:
        cursor.execute(f'SELECT name, "index" FROM {_TOPICS} WHERE "index" > %s', [index])
        return dict(cursor.fetchall())


@contextlib.contextmanager
def following(job: str, prefix: str) -> Iterator[list[int]]:
    """Gives the keys of the topics PREFIX + KEY that have moved since the job last came through without an error."""
    seen = Cursor.objects.filter(job=job).values_list("index", flat=True).first() or 0
    changed = dict(Topic.objects.filter(index__gt=seen, name__startswith=prefix).values_list("name", "index"))
    yield sorted(int(topic.removeprefix(prefix)) for topic in changed)
    if changed:
        Cursor(job=job, index=max(changed.values())).save()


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
            cursor.execute("COMMIT")
