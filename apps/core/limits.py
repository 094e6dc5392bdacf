"""Counts what callers do, so that the gateway can refuse the one who does too much. All of it is per web process."""

import contextlib
import resource
import time
from collections import Counter
from collections.abc import Hashable, Iterator

MOST_CALLERS = 100_000  # that one `Rate` remembers


class OverLimit(Exception):
    """This caller asks too much. The message names the limit."""


class Busy(Exception):
    """The server has too much to do, and has done none of this. It is no fault of the caller's."""


class Rate:
    """Lets each caller have a burst, and then so many a second."""

    def __init__(self, what: str, per_second: int, burst: int) -> None:
        self._refusal = f"Too many {what}: the limit is {per_second:,} a second, after {burst:,} at once."
        self._step = 1 / per_second
        self._credit = (burst - 0.5) * self._step
        self._paid_at: dict[Hashable, float] = {}  # when each will have its whole burst back

    def count(self, caller: Hashable) -> None:
        """Raises OverLimit. A refused request does not count, so a caller who slows down is soon served again."""
        if self._paid_at.get(caller, 0) - time.monotonic() > self._credit:
            raise OverLimit(self._refusal)
        if len(self._paid_at) >= MOST_CALLERS:
            self._paid_at.clear()
        self._paid_at[caller] = max(self._paid_at.get(caller, 0), time.monotonic()) + self._step


class Places:
    """Room for so many requests at a time."""

    def __init__(self, what: str, each: int, total: int | None = None) -> None:
        self._what, self._each, self._total = what, each, total
        self._held: Counter[Hashable] = Counter()
        self.taken = 0

    @contextlib.contextmanager
    def held_by(self, caller: Hashable) -> Iterator[None]:
        """Raises OverLimit or Busy."""
        if self._held[caller] >= self._each:
            raise OverLimit(f"Too many {self._what}: the limit is {self._each:,} at a time for one caller.")
        if self._total is not None and self.taken >= self._total:
            raise Busy(f"Too many {self._what}: the limit is {self._total:,} at a time for one web process.")
        self._held[caller] += 1
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1
            self._held[caller] -= 1
            if not self._held[caller]:
                del self._held[caller]


def share_of_files(share: float, most: int) -> int:
    """Each connection is an open file. The hard limit counts, since the web process raises its own to that."""
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    return most if files == resource.RLIM_INFINITY else min(most, int(share * files))
