"""What the gateway's handlers stand on: the database from async code, and memory that follows the change index."""

import asyncio
import contextlib
import contextvars
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Generic, TypeVar

from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import QuerySet

from apps.core import changes, notifications
from apps.core.connections import drop_if_spent
from apps.core.limits import Busy

T = TypeVar("T")
FOLLOW_SECONDS = notifications.POLL_SECONDS
GATHER_SECONDS = 0.005  # after a notified read, so that a burst of commits shares the next
WOKEN_AT_ONCE = 100
LOADED_AT_ONCE = 256
MOST_CACHED = 50_000
TOO_MUCH_WORK = "The server has more work than it can keep up with, and has not taken this."


class DatabaseThreads:
    """A fixed pool, so that parked requests hold neither a thread nor a connection."""

    def __init__(self, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="gateway")

    async def __call__(self, work: Callable[[], T], patience: float | None = None) -> T:
        """Raises Busy if it has not begun within `patience`, so that no work is done for a caller who has given up."""
        as_caller = contextvars.copy_context().run  # so that log lines keep the request's ID
        return await outcome_of(self._pool.submit(as_caller, _reconnecting, work), patience)


async def outcome_of(queued: Future[T], patience: float | None) -> T:
    outcome = asyncio.wrap_future(queued)
    if patience is not None:
        await asyncio.wait([outcome], timeout=patience)
        if queued.cancel():
            raise Busy(TOO_MUCH_WORK)
    return await outcome


def _reconnecting(work: Callable[[], T]) -> T:
    try:
        drop_if_spent()
        return work()
    except DatabaseError:
        connection.close()
        raise


# Apart, so that writers who wait for the lock hold up no reader.
read_database = DatabaseThreads(2)
write_database = DatabaseThreads(2)
_keyed_database = DatabaseThreads(1)  # heartbeats wait for these loads, so they queue behind no slice


class ChangeFeed:
    """Follows the change index, and wakes whoever waits on a topic that moved."""

    def __init__(self) -> None:
        self.index = changes.FIRST_INDEX
        self.closing = False
        self._indexes: dict[str, int] = {}
        self._floor = changes.FIRST_INDEX  # no topic is older
        self._waiters: dict[str, set[asyncio.Future[None]]] = {}
        self._to_wake: deque[asyncio.Future[None]] = deque()
        self._database = DatabaseThreads(1)  # its own, since every write and every new poll waits for it
        self._reading = asyncio.Lock()
        self._next_read: asyncio.Task[None] | None = None  # until it begins

    def index_of(self, topic: str) -> int:
        index = self._indexes.get(topic, 0)
        return index if index > self._floor else self._floor

    def has_moved(self, topics: Iterable[str], since: int) -> bool:
        return self.index > since and max(map(self.index_of, topics)) > since

    def move(self, indexes: Mapping[str, int]) -> None:
        """For topics that only this process keeps. No index may be above the feed's own."""
        self._indexes |= indexes
        self._wake(indexes)

    def forget(self, topic: str) -> None:
        self._indexes.pop(topic, None)

    async def catch_up(self) -> None:
        """Afterwards, all that was committed before the call is known.

        Callers who arrive together share a read, and go on together. A lock would pass one for each turn of the loop.
        """
        if self._next_read is None or self._next_read.done():
            self._next_read = asyncio.create_task(self._read())
        await asyncio.shield(self._next_read)

    @contextlib.asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Meanwhile it catches up after each commit, in whichever process."""
        loop, committed = asyncio.get_running_loop(), asyncio.Event()
        follower = asyncio.create_task(self._follow(committed))
        try:
            with notifications.listening(lambda: loop.call_soon_threadsafe(committed.set)):
                yield
        finally:
            follower.cancel()

    async def _follow(self, committed: asyncio.Event) -> None:
        while await committed.wait():
            committed.clear()
            with contextlib.suppress(Exception):  # the timed read reports it, and tries again
                await self.catch_up()
            await asyncio.sleep(GATHER_SECONDS)

    async def _read(self) -> None:
        async with self._reading:
            self._next_read = None
            changed = await self._database(lambda: changes.changed_since(self.index))
            self._indexes |= changed
            self._floor = changed.get(changes.EVERYTHING, self._floor)
            self.index = max(changed.values(), default=self.index)
            self._wake(self._waiters if changes.EVERYTHING in changed else changed)

    async def wait(self, topics: Iterable[str], seconds: float, hung_up: asyncio.Future[None]) -> None:
        """Returns when a topic moves, the time is up, the caller hangs up or the server stops."""
        if self.closing:
            return
        topics, loop = set(topics), asyncio.get_running_loop()
        moved = loop.create_future()

        def stop(_: object = None) -> None:
            _resolve(moved)

        for topic in topics:
            self._waiters.setdefault(topic, set()).add(moved)
        timer = loop.call_later(seconds, stop)
        hung_up.add_done_callback(stop)
        try:
            await moved
        finally:
            timer.cancel()
            hung_up.remove_done_callback(stop)
            for topic in topics:
                self._waiters[topic].discard(moved)
                if not self._waiters[topic]:
                    del self._waiters[topic]

    def close(self) -> None:
        self.closing = True
        self._wake(self._waiters)

    def _wake(self, topics: Iterable[str]) -> None:
        was_idle = not self._to_wake
        self._to_wake.extend({waiter for topic in topics for waiter in self._waiters.get(topic, ())})
        if was_idle:
            self._wake_some()

    def _wake_some(self) -> None:
        """A few in each turn of the loop, so that heartbeats get through while a whole fleet is answered."""
        for _ in range(min(WOKEN_AT_ONCE, len(self._to_wake))):
            _resolve(self._to_wake.popleft())
        if self._to_wake:
            asyncio.get_running_loop().call_soon(self._wake_some)


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class _Cache(ABC, Generic[T]):
    """For each topic, a value that is loaded once and again whenever the topic has moved."""

    def __init__(self, feed: ChangeFeed, size: int) -> None:
        self._feed = feed
        self._size = size
        self._entries: OrderedDict[str, tuple[int, asyncio.Future[T]]] = OrderedDict()

    async def get(self, topic: str) -> tuple[int, T]:
        """The topic's index, and a value that is at least as new."""
        index = self._feed.index_of(topic)
        entry = self._entries.get(topic)
        if entry is None or entry[0] != index or (entry[1].done() and entry[1].exception()):
            entry = self._entries[topic] = index, self._begin_loading(topic)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        else:
            self._entries.move_to_end(topic)
        return index, entry[1].result() if entry[1].done() else await asyncio.shield(entry[1])

    @abstractmethod
    def _begin_loading(self, topic: str) -> asyncio.Future[T]: ...


class TopicCache(_Cache[T]):
    """Loads each topic by itself, so that a large one holds up no other."""

    def __init__(self, feed: ChangeFeed, load: Callable[[str], T], size: int = MOST_CACHED) -> None:
        super().__init__(feed, size)
        self._load = changes.snapshot()(load)

    def _begin_loading(self, topic: str) -> asyncio.Future[T]:
        return asyncio.ensure_future(read_database(lambda: self._load(topic)))


class KeyedCache(_Cache[T]):
    """For the topics PREFIX + KEY, whose values are small. Those that are wanted together are loaded together.

    `load` must answer for every key.
    """

    def __init__(self, feed: ChangeFeed, prefix: str, load: Callable[[list[str]], Mapping[str, T]]) -> None:
        super().__init__(feed, MOST_CACHED)
        self._prefix = prefix
        self._load_many = changes.snapshot()(load)
        self._wanted: dict[str, asyncio.Future[T]] = {}
        self._loader: asyncio.Task[None] | None = None

    async def load_ahead(self, keys: QuerySet[Any, Any]) -> None:
        """A fleet returns from a restart one agent at a time. A query for each would fill a core."""
        listed = await read_database(lambda: list(keys.order_by()[:MOST_CACHED]))
        await asyncio.gather(*(self.get(f"{self._prefix}{key}") for key in listed))

    def _begin_loading(self, topic: str) -> asyncio.Future[T]:
        if self._loader is None or self._loader.done():
            self._loader = asyncio.create_task(self._load_wanted())
        return self._wanted.setdefault(topic.removeprefix(self._prefix), asyncio.get_running_loop().create_future())

    async def _load_wanted(self) -> None:
        while self._wanted:
            await self._load_batch({key: self._wanted.pop(key) for key in list(islice(self._wanted, LOADED_AT_ONCE))})

    async def _load_batch(self, batch: dict[str, asyncio.Future[T]]) -> None:
        try:
            loaded = await _keyed_database(lambda: self._load_many(list(batch)))
            values = [loaded[key] for key in batch]
        except Exception as error:  # each caller raises it
            for future in batch.values():
                future.set_exception(error)
        else:
            for future, value in zip(batch.values(), values, strict=True):
                future.set_result(value)
