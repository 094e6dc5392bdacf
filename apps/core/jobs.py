"""Background jobs. Each looks in the database for what is due, so a lost or doubled message does no harm."""

import functools
import logging
import threading
from collections.abc import Callable

from celery import shared_task
from django.conf import settings
from django.db import InterfaceError, OperationalError, connection, transaction
from django.utils.module_loading import import_string
from kombu.exceptions import KombuError

log = logging.getLogger(__name__)
NUDGE_SECONDS = 10  # after this long, beat has had the job run anyway


def job(function: Callable[[], None]) -> Callable[[], None]:
    """A Celery task that runs once at a time in a worker, so a slow one fills only one thread.

    Calls that come while it runs have it run once more, since it may have looked before their work was there.
    """
    running, called = threading.Lock(), threading.Event()

    @functools.wraps(function)
    def one_at_a_time() -> None:
        called.set()
        while called.is_set() and running.acquire(blocking=False):
            try:
                called.clear()
                function()
            except (InterfaceError, OperationalError) as error:
                log.error("%s cannot use the database: %s", function.__name__, error)
                connection.close()  # connections are kept between jobs, so a dead one must be dropped here
            finally:
                running.release()

    return shared_task(one_at_a_time)


def nudge(task: str) -> None:
    """Has a job run as soon as this transaction commits, rather than at its next turn."""

    def send() -> None:
        app = import_string(settings.CELERY_APP)
        try:
            app.send_task(task, expires=NUDGE_SECONDS, retry=False, ignore_result=True)
        except (KombuError, OSError) as error:
            log.warning("Cannot reach the broker, so %s waits for its turn: %s", task, error)

    transaction.on_commit(send)
