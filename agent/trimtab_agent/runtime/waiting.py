"""Ways to wait: for an event, and between tries."""

import asyncio
import contextlib
import random
import time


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
    """Quick tries while one could still keep the host from counting as silent. Then a large fleet takes turns."""

    QUICK_PERIODS = 3

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, fleet_seconds: float) -> None:
        self._fleet_seconds, self._backoff = fleet_seconds, Backoff()
        self._since, self._has_turn = time.monotonic(), False

    def next(self, heartbeat_seconds: float) -> float:
        if not self._fleet_seconds or time.monotonic() - self._since < self.QUICK_PERIODS * heartbeat_seconds:
            return min(self._backoff.next(), heartbeat_seconds)
        if self._has_turn:
            return self._fleet_seconds
        self._has_turn = True
        return random.uniform(0, self._fleet_seconds)


async def first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
