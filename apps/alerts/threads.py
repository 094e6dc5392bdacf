"""Work that waits on someone else's server runs in threads of its own, so that it holds up no job and no other."""

import contextvars
import logging
import threading
from collections.abc import Callable, Hashable

from django.db import connection

from apps.core.storage import UNUSABLE

log = logging.getLogger(__name__)


class KeyedThreads:
    def __init__(self, most: int) -> None:
        self._most = most
        self._running: dict[Hashable, threading.Thread] = {}

    def start(self, key: Hashable, work: Callable[[], None]) -> None:
        """Does nothing while one with this key runs, or too many do. The job's next turn asks again."""
        self._running = {each: thread for each, thread in self._running.items() if thread.is_alive()}
        if key not in self._running and len(self._running) < self._most:
            self._running[key] = in_thread(work)


def in_thread(work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        except UNUSABLE as error:
            log.error("Cannot use the database: %s", error)
        except Exception:
            log.exception("A background thread failed.")
        finally:
            connection.close()

    # No daemon, so a worker that is told to stop finishes what is on the wire. The context names the job in the log.
    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=False)
    thread.start()
    return thread


def is_stopping() -> bool:
    return not threading.main_thread().is_alive()
