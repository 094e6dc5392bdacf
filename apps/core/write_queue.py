"""Small writes that wait together are committed together. They share the lock, the index and the wait for the disk."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from apps.core.changes import writing
from apps.core.limits import Busy
from apps.core.live import TOO_MUCH_WORK, outcome_of, write_database
from apps.core.storage import UNUSABLE

T = TypeVar("T")
MOST_TOGETHER = 16
MOST_WAITING = 256  # more would outwait their patience, and each holds a connection meanwhile


class _Write(NamedTuple):
    change: Callable[[], Any]
    caller: contextvars.Context  # so that the log lines of one that runs alone keep its request's ID
    outcome: Future[Any]


class WriteQueue:
    """A change must be safe to roll back and run again: if one of a group fails, each is run alone."""

    def __init__(self) -> None:
        self._waiting: deque[_Write] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def __call__(self, change: Callable[[], T], patience: float) -> T:
        """Raises Busy if it has not begun within `patience`, and at once if the queue is full."""
        while self._waiting and self._waiting[0].outcome.cancelled():
            self._waiting.popleft()
        if len(self._waiting) >= MOST_WAITING:
            raise Busy(TOO_MUCH_WORK)
        write = _Write(change, contextvars.copy_context(), Future())
        self._waiting.append(write)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all(), context=contextvars.Context())
        return await outcome_of(write.outcome, patience)

    async def _write_all(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft() for _ in range(min(MOST_TOGETHER, len(self._waiting)))]
            try:
                await write_database(partial(_write_group, group))
            except Exception as error:  # each caller raises it
                for write in group:
                    if not write.outcome.done():
                        write.outcome.set_exception(error)


def _write_group(waiting: list[_Write]) -> None:
    group = [write for write in waiting if write.outcome.set_running_or_notify_cancel()]
    if len(group) < 2 or not _write_together(group):
        for write in group:
            _write_alone(write)


def _write_together(group: list[_Write]) -> bool:
    try:
        with writing():
            results = [write.change() for write in group]
    except Exception as error:
        if _is_the_databases_fault(error):
            raise
        return False  # it comes up again, for its own caller alone
    for write, result in zip(group, results, strict=True):
        write.outcome.set_result(result)
    return True


def _write_alone(write: _Write) -> None:
    try:
        write.outcome.set_result(write.caller.run(write.change))
    except Exception as error:
        if _is_the_databases_fault(error):
            raise
        write.outcome.set_exception(error)


def _is_the_databases_fault(error: Exception) -> bool:
    """PostgreSQL also calls it operational when one statement exceeds a limit (class 54) or its time (57014)."""
    state = getattr(error.__cause__, "sqlstate", None) or ""
    return isinstance(error, UNUSABLE) and not state.startswith(("54", "57014"))
