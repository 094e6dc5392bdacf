"""Collects cycles in short, frequent passes. A full pass over a large fleet's polls stops the process for a second."""

import asyncio
import gc
import time
from pathlib import Path

YOUNG_SECONDS, YOUNG_PASSES = 0.25, 20
MOST_YOUNG = 150_000  # objects, should the loop be held up
MOST_GROWTH = 4 / 3  # in resident memory, since the last full pass
SHORTEST_REST, REST_FACTOR = 60.0, 1000  # so full passes take a thousandth of the time
_NEVER = 2**31 - 1


class Collector:
    """Python counts allocations less releases, so by itself it would let all parked polls gather for one pass."""

    def __init__(self) -> None:
        self._pages_then = _resident_pages()
        self._rests_until = time.monotonic() + SHORTEST_REST

    async def run(self) -> None:
        usual = gc.get_threshold()
        gc.set_threshold(MOST_YOUNG, _NEVER, _NEVER)
        try:
            while True:
                for _ in range(YOUNG_PASSES):
                    await asyncio.sleep(YOUNG_SECONDS)
                    gc.collect(0)
                self.collect_all_if_due()
        finally:
            gc.set_threshold(*usual)

    def collect_all_if_due(self) -> None:
        began = time.monotonic()
        if began > self._rests_until or _resident_pages() > MOST_GROWTH * self._pages_then:
            gc.collect()
            self._pages_then = _resident_pages()
            self._rests_until = began + max(SHORTEST_REST, REST_FACTOR * (time.monotonic() - began))


def _resident_pages() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1])
    except OSError:  # out of files for the moment, which must not end the passes
        return 0
