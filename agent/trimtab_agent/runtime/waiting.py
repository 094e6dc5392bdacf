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


class Reconnection:
    """Quick tries at first. If they fail, the whole fleet is likely waiting, and each agent takes a turn at random."""

    QUICK_TRIES = 5

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, fleet_seconds: float) -> None:
        self._fleet_seconds, self._failures, self._backoff = fleet_seconds, 0, Backoff()

    def next(self, heartbeat_seconds: float) -> float:
        self._failures += 1
        if self._failures < self.QUICK_TRIES or self._fleet_seconds <= Backoff.LONGEST:
            return min(self._backoff.next(), heartbeat_seconds)
        return self._fleet_seconds * (random.random() if self._failures == self.QUICK_TRIES else 1)


async def first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
