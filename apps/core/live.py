"""What the gateway's handlers stand on: the database from async code, and memory that follows the change index."""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from django.db import Error as DatabaseError
from django.db import connection

from apps.core import changes
from apps.core.connections import drop_if_ended

log = logging.getLogger(__name__)
T = TypeVar("T")
FOLLOW_SECONDS = 0.1


class DatabaseThreads:
    """A fixed pool, so that parked requests hold neither a thread nor a connection."""

    def __init__(self, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="gateway")

    async def __call__(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, _reconnecting, work)


def _reconnecting(work: Callable[[], T]) -> T:
    try:
        drop_if_ended()
        return work()
    except DatabaseError:
        connection.close()
        raise


# Apart, so that writers who wait for the lock hold up no reader.
read_database = DatabaseThreads(2)
write_database = DatabaseThreads(2)


class ChangeFeed:
    """Follows the change index, and wakes whoever waits on a topic that moved."""

    def __init__(self) -> None:
        self.index = changes.FIRST_INDEX
        self.closing = False
        self._indexes: dict[str, int] = {}
        self._waiters: dict[str, set[asyncio.Future[None]]] = {}
        self._reading = asyncio.Lock()
        self._reads_begun = self._last_read_done = 0

    def index_of(self, topic: str) -> int:
        return max(self._indexes.get(topic, 0), self._indexes.get(changes.EVERYTHING, changes.FIRST_INDEX))

    async def follow(self) -> None:
        while True:
            try:
                await self.catch_up()
            except DatabaseError as error:
                log.error("Cannot read the change index: %s", error)
                await asyncio.sleep(1)
            await asyncio.sleep(FOLLOW_SECONDS)

    async def catch_up(self) -> None:
        """Afterwards, all that was committed before the call is known. Callers who arrive together share a read."""
        needed = self._reads_begun + 1
        async with self._reading:
            if self._last_read_done >= needed:
                return
            self._reads_begun += 1
            changed = await read_database(lambda: changes.changed_since(self.index))
            self._last_read_done = self._reads_begun
            self._indexes |= changed
            self.index = max(changed.values(), default=self.index)
            self._wake(self._waiters if changes.EVERYTHING in changed else changed)

    async def wait(self, topics: Iterable[str], seconds: float, hung_up: asyncio.Future[None]) -> None:
        """Returns when a topic moves, the time is up, the caller hangs up or the server stops."""
        if self.closing:
            return
        topics = set(topics)
        moved = asyncio.get_running_loop().create_future()
        for topic in topics:
            self._waiters.setdefault(topic, set()).add(moved)
        try:
            await asyncio.wait([moved, hung_up], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for topic in topics:
                self._waiters[topic].discard(moved)
                if not self._waiters[topic]:
                    del self._waiters[topic]

    def close(self) -> None:
        self.closing = True
        self._wake(self._waiters)

    def _wake(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for waiter in self._waiters.get(topic, ()):
                with contextlib.suppress(asyncio.InvalidStateError):
                    waiter.set_result(None)


class TopicCache(Generic[T]):
    """For each topic, a value that is loaded once and again whenever the topic has moved."""

    def __init__(self, feed: ChangeFeed, load: Callable[[str], T], size: int = 50_000) -> None:
        self._feed = feed
        self._load = changes.snapshot()(load)
        self._size = size
        self._entries: OrderedDict[str, tuple[int, asyncio.Future[T]]] = OrderedDict()

    async def get(self, topic: str) -> tuple[int, T]:
        """The topic's index, and a value that is at least as new."""
        index = self._feed.index_of(topic)
        entry = self._entries.get(topic)
        if entry is None or entry[0] != index or (entry[1].done() and entry[1].exception()):
            entry = self._entries[topic] = index, asyncio.ensure_future(read_database(lambda: self._load(topic)))
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        else:
            self._entries.move_to_end(topic)
        return index, entry[1].result() if entry[1].done() else await asyncio.shield(entry[1])
