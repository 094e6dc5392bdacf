"""The web process's background loops. No error ends one."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from apps.core import storage

log = logging.getLogger(__name__)
REST_AFTER_FAILURE = 1.0


@dataclass(frozen=True)
class Chore:
    what: str
    work: Callable[[], Awaitable[object]]
    seconds_between: float
    is_duty: bool = False  # then the health checks fail while it does
    until_needed: Callable[[], Awaitable[None]] | None = None  # then `seconds_between` is only the least

    async def do(self) -> bool:
        try:
            await self.work()
        except Exception as error:
            log.error("Cannot %s: %s", self.what, error, exc_info=not isinstance(error, storage.UNUSABLE))
            if self.is_duty:
                storage.duties.failed(self.what, storage.explain(error))
            return False
        if self.is_duty:
            storage.duties.done(self.what)
        return True

    async def repeat(self) -> None:
        has_worked = True
        while True:
            await asyncio.sleep(max(self.seconds_between, 0 if has_worked else REST_AFTER_FAILURE))
            if has_worked and self.until_needed:
                await self.until_needed()
            has_worked = await self.do()


@contextlib.asynccontextmanager
async def running(chores: Sequence[Chore]) -> AsyncIterator[None]:
    """Each is done once before the first request, and once more after the last."""
    for chore in chores:
        await chore.do()
    loops = [asyncio.create_task(chore.repeat()) for chore in chores]
    yield
    for loop in loops:
        loop.cancel()
    for chore in chores:
        await chore.do()
    storage.duties.end()
