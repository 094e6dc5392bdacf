"""Python's defaults do not suit a loop that shares its process with threads."""

import asyncio
import sys
import time
from collections.abc import Callable

SHORTEST_TURN, GLANCE = 0.002, 0.005
# The least and the most seconds for working threads. A page waits for several such stops, so they are mostly short.
USUAL_WAY, WAY_FOR_A_BACKLOG = (0.01, 0.04), (0.02, 0.1)


def tune_interpreter() -> None:
    # The loop gives up the interpreter at each TLS call, and a writer at each query. While Django renders a page,
    # they get it back only after this long. The default is 5 ms.
    sys.setswitchinterval(0.002)


async def give_way(is_crowded: Callable[[], bool], has_backlog: Callable[[], bool]) -> None:
    """Has a crowded loop work in bursts, and stand still between them: for a glance, and longer while threads work.

    A thread needs the interpreter back several times for each query, and a busy loop nearly always wins that race. A
    write would then take ten times as long, and hold the lock throughout. Requests also cost less in a burst than one
    by one, since their code stays in the processor's cache.
    """
    while True:
        began = time.monotonic()
        await asyncio.sleep(0)  # the loop's clock stood still too, and a timer set by it would be due at once
        await asyncio.sleep(SHORTEST_TURN if is_crowded() else 1)
        if is_crowded():
            now = time.monotonic()
            least, most = WAY_FOR_A_BACKLOG if has_backlog() else USUAL_WAY
            deadline = now + min(max(now - began, least), most)
            while _threads_use_a_glance() and time.monotonic() < deadline:
                pass


def _threads_use_a_glance() -> bool:
    """They do not when they are idle, or wait for a lock that another process holds."""
    before = time.process_time() - time.thread_time()
    time.sleep(GLANCE)
    return time.process_time() - time.thread_time() - before > GLANCE / 10
