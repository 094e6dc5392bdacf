"""Ways to wait: for an event, and between tries."""

import asyncio
import contextlib
import math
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
    """Quick tries while one could still keep the host from counting as silent. Then a large fleet takes turns.

    A server that is down counts no silence, so then the turns begin sooner.
    """

    QUICK_PERIODS, REFUSED_PERIODS = 3, 1

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, fleet_seconds: float) -> None:
        self._fleet_seconds, self._backoff = fleet_seconds, Backoff()
        self._since, self._has_turn = time.monotonic(), False
        self._first_refusal = math.inf

    def next(self, heartbeat_seconds: float, is_server_down: bool = False) -> float:
        now = time.monotonic()
        self._first_refusal = min(self._first_refusal, now) if is_server_down else math.inf
        quick_until = min(
            self._since + self.QUICK_PERIODS * heartbeat_seconds,
            self._first_refusal + self.REFUSED_PERIODS * heartbeat_seconds,
        )
        if not self._fleet_seconds or (now < quick_until and not self._has_turn):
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
