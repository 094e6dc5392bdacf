"""When a probe may run: spread over time, and never more at once than the agent has files for."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator

FIRST_PROBES_A_SECOND = 500
MOST_SLOTS = 4096
_GOLDEN_RATIO = 0.6180339887  # its multiples fill an interval evenly, however many there are


class Slots:
    def __init__(self, file_limit: int) -> None:
        # A probe can hold two files. The last third is for the API, DNS, the server and the disk.
        count = max(2, min(file_limit // 3, MOST_SLOTS))
        self._all = asyncio.Semaphore(count)
        self._for_hanging = asyncio.Semaphore(count * 3 // 4)
        self._started = itertools.count()
        self._next_start = 0.0

    def stagger(self, interval: float) -> tuple[float, float]:
        """For a new check: seconds until its first probe, and from that to its second."""
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + 1 / FIRST_PROBES_A_SECOND
        return start - now, interval * (1 - next(self._started) * _GOLDEN_RATIO % 1)

    @contextlib.asynccontextmanager
    async def one(self, *, hung_before: bool) -> AsyncIterator[None]:
        """Probes that hang cannot take every slot, so the others stay on time."""
        async with self._for_hanging if hung_before else contextlib.nullcontext(), self._all:
            yield
