"""Background jobs. Each looks in the database for what is due, so a lost or doubled message does no harm."""

import functools
import threading
from collections.abc import Callable

from celery import shared_task


def job(function: Callable[[], None]) -> Callable[[], None]:
    """A Celery task that skips its turn while it still runs in this worker, so a slow one fills only one thread."""
    running = threading.Lock()

    @functools.wraps(function)
    def unless_running() -> None:
        if running.acquire(blocking=False):
            try:
                function()
            finally:
                running.release()

    return shared_task(unless_running)
