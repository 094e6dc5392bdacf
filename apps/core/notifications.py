"""Tells every process that the change index has moved: by NOTIFY on PostgreSQL, and by a bell on SQLite.

A notification carries nothing, and can be lost. So whoever listens also reads the index every POLL_SECONDS.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg
from django.conf import settings
from django.db import connection, transaction

from apps.core.bells import Bell, ring

log = logging.getLogger(__name__)
POLL_SECONDS = 1.0
CHANNEL = "trimtab_changes"


def notify() -> None:
    """Within a transaction. Listeners hear of it once that has committed."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"NOTIFY {CHANNEL}")
    else:
        transaction.on_commit(lambda: ring(_bells()))


@contextlib.contextmanager
def listening(on_commit: Callable[[], object]) -> Iterator[None]:
    """Calls `on_commit` from a thread of its own. Also whenever it begins to hear, for what it may have missed."""
    stop = threading.Event()
    threading.Thread(target=_listen, args=[on_commit, stop], name="listener", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _listen(on_commit: Callable[[], object], stop: threading.Event) -> None:
    hear = _hear_postgresql if connection.vendor == "postgresql" else _hear_bell
    has_warned = False
    while not stop.is_set():
        try:
            for is_rung in hear():
                if stop.is_set():
                    return
                has_warned = False
                if is_rung:
                    on_commit()
        except (psycopg.Error, OSError) as error:
            if not has_warned:
                log.warning("Cannot listen for commits, so each is noticed up to %g s late: %s", POLL_SECONDS, error)
            has_warned = True
            stop.wait(POLL_SECONDS)


def _hear_postgresql() -> Iterator[bool]:
    with psycopg.connect(**connection.get_connection_params(), autocommit=True) as own:
        own.execute(f"LISTEN {CHANNEL}")
        yield True
        while True:
            yield bool(list(own.notifies(timeout=POLL_SECONDS, stop_after=1)))


def _hear_bell() -> Iterator[bool]:
    with contextlib.closing(Bell(_bells())) as bell:
        yield True
        while True:
            yield bell.wait(POLL_SECONDS)


def _bells() -> Path:
    return settings.DATA_DIR / "listeners"
