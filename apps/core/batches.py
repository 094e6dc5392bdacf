"""Work on many rows goes in short writes, so that other writers get the lock in between."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from django.db import connection

T = TypeVar("T")


def batches(items: Sequence[T], size: int) -> Iterator[list[T]]:
    """SQLite's lock has no queue: those who wait try it now and then. So there it is left free a third of the time."""
    for start in range(0, len(items), size):
        began = time.monotonic()
        yield list(items[start : start + size])
        if start + size < len(items) and connection.vendor == "sqlite" and not connection.in_atomic_block:
            time.sleep((time.monotonic() - began) / 2)
