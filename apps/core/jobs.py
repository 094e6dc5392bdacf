"""Background jobs. Each looks in the database for what is due, so a lost or doubled message does no harm."""

import functools
import logging
import threading
import time
from collections.abc import Callable

from celery import shared_task
from django.conf import settings
from django.db import connection, transaction
from django.utils.module_loading import import_string
from kombu.exceptions import KombuError

from apps.core import queues
from apps.core.connections import drop_if_spent
from apps.core.storage import UNUSABLE

log = logging.getLogger(__name__)
TURN_HEADER = "turn_seconds"  # how often beat calls the job, and 0 in a nudge
BROKER_REST_SECONDS = 2
_broker_rests_until = 0.0
_finished: set[str] = set()


def job(*, every: float, queue: str = queues.DEFAULT) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Has beat call the function every so many seconds."""

    def declare(function: Callable[[], None]) -> Callable[[], None]:
        queues.declared[f"{function.__module__}.{function.__name__}"] = queues.Job(every, queue)
        return serial_task(function)

    return declare


def serial_task(function: Callable[[], None]) -> Callable[[], None]:
    """A Celery task that runs once at a time in a worker, so a slow one fills only one thread.

    Calls that come while it runs have it run once more, since it may have looked before their work was there.
    Another worker may run it at the same moment, so it must decide under the write lock, or claim its work.
    """
    running, called = threading.Lock(), threading.Event()
    task = f"{function.__module__}.{function.__name__}"

    @functools.wraps(function)
    def one_at_a_time() -> None:
        called.set()
        while called.is_set() and running.acquire(blocking=False):
            try:
                called.clear()
                drop_if_spent()
                function()
                _finished.add(task)
            except UNUSABLE as error:
                log.error("%s cannot use the database: %s", function.__name__, error)
                connection.close()  # connections are kept between jobs, so a dead one must be dropped here
            finally:
                running.release()

    return shared_task(one_at_a_time)


def take_finished() -> set[str]:
    """The jobs that have finished a turn without an error since the last call."""
    finished = set(_finished)
    _finished.difference_update(finished)
    return finished


def nudge(task: str) -> None:
    """Has a job run as soon as this transaction commits, rather than at its next turn."""
    transaction.on_commit(lambda: call(task))


def call(task: str, turn_seconds: float = 0) -> None:
    """Never fails. A broker that is away is left alone for a while, so that it slows few callers and fills no log."""
    global _broker_rests_until
    if time.monotonic() < _broker_rests_until:
        return
    try:
        app = import_string(settings.CELERY_APP)
        app.send_task(task, headers={TURN_HEADER: turn_seconds}, retry=False, ignore_result=True)
    except (KombuError, OSError) as error:
        _broker_rests_until = time.monotonic() + BROKER_REST_SECONDS
        log.warning("Cannot reach the broker, so %s waits for its next turn: %s", task, error)
