"""Python's defaults suit neither a loop that shares its process with threads, nor a million lasting objects."""

import asyncio
import gc
import sys
import time
from collections.abc import Callable

SHORTEST_TURN, LONGEST_WAY_GIVEN, GLANCE = 0.01, 0.05, 0.002


def tune_interpreter() -> None:
    # The loop gives up the interpreter at each TLS call, and a writer at each query. While Django renders a page,
    # they get it back only after this long. The default is 5 ms.
    sys.setswitchinterval(0.002)
    # A parked poll outlives the young generations, so by default a large fleet sets off a full pass every few seconds,
    # and that pass takes seconds itself.
    gc.set_threshold(2000, 10, 500)


async def give_way(is_crowded: Callable[[], bool]) -> None:
    """Has a busy loop take turns with the threads, for as long as they have a use for it.

    A thread needs the interpreter back several times for each query, and a busy loop nearly always wins that race. A
    write would then take ten times as long, and hold the lock throughout.
    """
    while True:
        began = time.thread_time()
        await asyncio.sleep(SHORTEST_TURN if is_crowded() else 1)
        used = time.thread_time() - began
        if used > SHORTEST_TURN / 2 and is_crowded():
            deadline = time.monotonic() + min(used, LONGEST_WAY_GIVEN)
            while _threads_use_a_glance() and time.monotonic() < deadline:
                pass


def _threads_use_a_glance() -> bool:
    """They do not when they are idle, or wait for a lock that another process holds."""
    before = time.process_time() - time.thread_time()
    time.sleep(GLANCE)
    return time.process_time() - time.thread_time() - before > GLANCE / 10
