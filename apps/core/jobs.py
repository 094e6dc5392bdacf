"""Background jobs. Each looks in the database for what is due, so a lost or doubled message does no harm."""

import functools
import logging
import threading
from collections.abc import Callable, Sequence

from celery import shared_task
from django.db import connection

from apps.core import queues
from apps.core.connections import drop_if_spent
from apps.core.storage import UNUSABLE
from apps.core.waker import waker

log = logging.getLogger(__name__)
Work = Callable[[], float | None]
SOON = 1.0  # the step of Trimtab's clocks, so no deadline can pass sooner
_finished: set[str] = set()


def job(
    *, every: float, topics: Sequence[str] = (), rest: float = 1, queue: str = queues.DEFAULT
) -> Callable[[Work], Callable[[], None]]:
    """Has the function run every so many seconds, and after a commit that moves a topic beginning with one of `topics`.

    Commits call it at once, and then at most once in `rest` seconds. If it has a deadline ahead, it returns the
    seconds after which it wants to run again.
    """

    def declare(function: Work) -> Callable[[], None]:
        queues.declared[f"{function.__module__}.{function.__name__}"] = queues.Job(every, tuple(topics), rest, queue)
        return serial_task(function, retry=bool(topics))

    return declare


def soon_if(is_waiting: object) -> float | None:
    """What a job returns that looks again each second while something waits for time to pass."""
    return SOON if is_waiting else None


def serial_task(function: Work, retry: bool = False) -> Callable[[], None]:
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
                again = function()
                _finished.add(task)
            except UNUSABLE as error:
                log.error("%s cannot use the database: %s", function.__name__, error)
                connection.close()  # connections are kept between jobs, so a dead one must be dropped here
                again = soon_if(retry)
            finally:
                running.release()
            if again is not None:
                waker.call_in(task, again)

    return shared_task(one_at_a_time)


def take_finished() -> set[str]:
    """The jobs that have finished a turn without an error since the last call."""
    finished = set(_finished)
    _finished.difference_update(finished)
    return finished
