"""Calls a worker's jobs between beat's turns: when one of their topics has moved, and at the deadlines they name."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping

from django.db import connection

from apps.core import changes
from apps.core.connections import drop_if_spent
from apps.core.notifications import POLL_SECONDS, listening
from apps.core.queues import Job
from apps.core.storage import UNUSABLE

log = logging.getLogger(__name__)
GATHER_SECONDS = 0.02  # after each read of the index, so that a burst of commits shares the next


class Waker:
    def __init__(self) -> None:
        self._index = 0  # so that a start counts as a change of every topic
        self._due: dict[str, float] = {}
        self._called_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._news = threading.Event()

    def run(self, jobs: Mapping[str, Job], call: Callable[[str], None]) -> None:
        """Never returns."""
        with listening(self._news.set):
            while True:
                self._news.clear()
                try:
                    drop_if_spent()
                    for task in self.take_due(jobs):
                        call(task)
                except Exception as error:
                    log.error("Cannot wake jobs: %s", error, exc_info=not isinstance(error, UNUSABLE))
                    connection.close()
                    time.sleep(POLL_SECONDS)
                time.sleep(GATHER_SECONDS)
                with self._lock:
                    until_next = min(self._due.values(), default=math.inf) - time.monotonic()
                self._news.wait(min(until_next, POLL_SECONDS))

    def call_in(self, task: str, seconds: float) -> None:
        self._call_by(task, time.monotonic() + seconds)
        self._news.set()

    def take_due(self, jobs: Mapping[str, Job]) -> list[str]:
        changed = changes.changed_since(self._index)
        self._index = max(changed.values(), default=self._index)
        for task, job in jobs.items():
            if any(topic.startswith(job.topics) for topic in changed):
                self._call_by(task, self._called_at.get(task, -math.inf) + job.rest)
        now = time.monotonic()
        with self._lock:
            due = [task for task, at in self._due.items() if at <= now]
            for task in due:
                del self._due[task]
                self._called_at[task] = now
        return due

    def _call_by(self, task: str, at: float) -> None:
        with self._lock:
            self._due[task] = min(at, self._due.get(task, at))


waker = Waker()
