"""Small writes that wait together are made together. They share the lock, their statements and the disk's wait."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Generic, TypeVar

from apps.core.changes import writing
from apps.core.limits import Busy
from apps.core.live import TOO_MUCH_WORK, outcome_of, write_database
from apps.core.storage import UNUSABLE

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_TOGETHER = 64
MOST_WAITING = 256  # more would outwait their patience, and each holds a connection meanwhile


class GroupWriter(Generic[Item, Result]):
    """`write_all` runs under the lock, and gives a result for each item. One that is an exception is raised.

    It must be safe to roll back and run again: if it fails for a group, it is run for each item alone. A group is
    closed once it weighs MOST_TOGETHER, so that large items keep the lock no longer than small ones.
    """

    def __init__(
        self,
        write_all: Callable[[list[Item]], Sequence[Result | Exception]],
        weight: Callable[[Item], float] = lambda _: 1,
    ) -> None:
        self._write_all = write_all
        self._weight = weight
        self._waiting: dict[Future[Result], Item] = {}  # oldest first
        self._writer: asyncio.Task[None] | None = None

    async def __call__(self, item: Item, patience: float) -> Result:
        """Raises Busy if it has not begun within `patience`, and at once if the queue is full."""
        if len(self._waiting) >= MOST_WAITING:
            raise Busy(TOO_MUCH_WORK)
        outcome: Future[Result] = Future()
        self._waiting[outcome] = item
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._keep_writing(), context=contextvars.Context())
        try:
            return await outcome_of(outcome, patience)
        finally:
            self._waiting.pop(outcome, None)

    async def _keep_writing(self) -> None:
        while self._waiting:
            group: dict[Future[Result], Item] = {}
            try:
                await write_database(partial(self._write_next, group))
            except Exception as error:  # each caller raises it
                for outcome in group or self._next_group():
                    if not outcome.done():
                        outcome.set_exception(error)

    def _write_next(self, group: dict[Future[Result], Item]) -> None:
        try:
            with writing():
                group |= self._next_group()  # only now, so that all who came during the wait for the lock are in it
                results = self._write_all(list(group.values())) if group else []
        except Exception as error:
            if len(group) < 2 or _is_the_databases_fault(error):
                raise
            for outcome, item in group.items():
                _answer(outcome, self._write_alone(item))
        else:
            for outcome, result in zip(group, results, strict=True):
                _answer(outcome, result)

    def _write_alone(self, item: Item) -> Result | Exception:
        try:
            with writing():
                return self._write_all([item])[0]
        except Exception as error:
            if _is_the_databases_fault(error):
                raise
            return error

    def _next_group(self) -> dict[Future[Result], Item]:
        group, weight = {}, 0.0
        for outcome, item in self._waiting.copy().items():  # the loop's thread goes on changing it
            if weight >= MOST_TOGETHER:
                break
            self._waiting.pop(outcome, None)
            if outcome.set_running_or_notify_cancel():
                group[outcome] = item
                weight += self._weight(item)
        return group


def _answer(outcome: Future[Result], result: Result | Exception) -> None:
    if isinstance(result, Exception):
        outcome.set_exception(result)
    else:
        outcome.set_result(result)


def _is_the_databases_fault(error: Exception) -> bool:
    """PostgreSQL also calls it operational when one statement exceeds a limit (class 54) or its time (57014)."""
    state = getattr(error.__cause__, "sqlstate", None) or ""
    return isinstance(error, UNUSABLE) and not state.startswith(("54", "57014"))
