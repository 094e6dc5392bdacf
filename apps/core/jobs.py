"""Background jobs. Each looks in the database for what is due, so a lost or doubled message does no harm."""

import functools
import logging
import threading
from collections.abc import Callable

from celery import shared_task
from django.db import InterfaceError, OperationalError, connection

log = logging.getLogger(__name__)


def job(function: Callable[[], None]) -> Callable[[], None]:
    """A Celery task that skips its turn while it still runs in this worker, so a slow one fills only one thread."""
    running = threading.Lock()

    @functools.wraps(function)
    def unless_running() -> None:
        if running.acquire(blocking=False):
            try:
                function()
            except (InterfaceError, OperationalError) as error:
                log.error("%s cannot use the database: %s", function.__name__, error)
                connection.close()  # connections are kept between jobs, so a dead one must be dropped here
            finally:
                running.release()

    return shared_task(unless_running)
