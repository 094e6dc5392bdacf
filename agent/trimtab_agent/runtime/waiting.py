"""Ways to wait: for an event, and between tries."""

import asyncio
import contextlib
import random


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Returns when the event is set or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class Backoff:
    """Doubling delays with jitter, so that a fleet does not return to a restarted server in one wave."""

    FIRST = 0.25
    LONGEST = 5.0

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._ceiling = self.FIRST

    def longest(self) -> float:
        self._ceiling = self.LONGEST
        return self.next()

    def next(self) -> float:
        delay = random.uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(self._ceiling * 2, self.LONGEST)
        return delay
