"""The keys that callers read and watch, in the gateway's memory.

The database has one topic for all keys. When it moves, a process reads the rows that have changed, and moves a topic
of its own for each view that covers one. So a write costs the same whoever watches, and wakes only its own watchers.
"""

import asyncio
import contextvars
import time
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from django.db import Error as DatabaseError

from apps.core import changes
from apps.core.live import FOLLOW_SECONDS, ChangeFeed, read_database
from apps.kv import rows
from apps.kv.models.keys import KEYS_TOPIC
from trimtab_agent.shared import wire
from trimtab_agent.shared.kv import Entry, Reach, Scope
from trimtab_agent.shared.kv_views import ByScope, View

LONGEST_WATCH = wire.LONGEST_POLL  # whoever waits for a view looks at it again this often
IN_USE_SECONDS = LONGEST_WATCH + 15  # until then a view is kept whatever its size, as someone may be waiting
IDLE_SECONDS = 600.0
MOST_BYTES = 128 * 1024 * 1024


@dataclass(frozen=True)
class _Reading:
    index: int
    forgotten: int
    changed: dict[Scope, list[Entry]]
    loaded: list[View]


@dataclass(frozen=True)
class _Tree:
    index: int  # of the moment that it was loaded
    view: View


def topic_of(scope: Scope) -> str:
    return f"{KEYS_TOPIC}/{scope.reach}/{scope.name}"


class LiveKeys:
    def __init__(self, feed: ChangeFeed) -> None:
        self._feed = feed
        self._views: ByScope[View] = ByScope()
        self._used_at: OrderedDict[Scope, float] = OrderedDict()  # the oldest first
        self._size = 0
        self._index = 0  # every view shows all changes up to here
        self._forgotten = 0
        self._wanted: set[Scope] = set()  # single keys
        self._loading: dict[Scope, asyncio.Task[None]] = {}  # trees
        self._one_tree = asyncio.Lock()  # at a time, so that one of the readers' threads is left for the rest
        self._loaded: list[_Tree] = []  # for the next read to bring up to date
        self._reading = asyncio.Lock()
        self._next_read: asyncio.Task[None] | None = None  # until it begins
        self._follower: asyncio.Task[None] | None = None
        self._watched_until = 0.0

    async def views(self, scopes: Sequence[Scope]) -> list[View]:
        """They show all that the feed knew at the call."""
        known, views = self._feed.index_of(KEYS_TOPIC), self._views.values
        while (missing := {scope for scope in scopes if scope not in views}) or self._index < known:
            if trees := [self._loader_of(scope) for scope in missing if scope.reach is not Reach.KEY]:
                await asyncio.shield(asyncio.gather(*trees))
                continue
            self._wanted |= missing
            await self._catch_up()
            known = 0  # the database had no more, whatever its index
        now = time.monotonic()
        for scope in scopes:
            self._used_at[scope] = now
            self._used_at.move_to_end(scope)
        return [views[scope] for scope in scopes]

    def watch(self) -> None:
        """Call it before waiting for a view's topic. While nobody waits, a write costs nothing here."""
        self._watched_until = time.monotonic() + IN_USE_SECONDS
        if self._follower is None or self._follower.done():
            self._follower = asyncio.create_task(self._follow(), context=contextvars.Context())

    async def _follow(self) -> None:
        never = asyncio.get_running_loop().create_future()
        while not self._feed.closing and (left := self._watched_until - time.monotonic()) > 0:
            known = self._feed.index_of(KEYS_TOPIC)
            try:
                await self.views(())
            except DatabaseError:  # the feed's own read reports it
                await asyncio.sleep(FOLLOW_SECONDS)
                continue
            if self._feed.index_of(KEYS_TOPIC) == known:
                await self._feed.wait([KEYS_TOPIC], left, never)

    def _loader_of(self, scope: Scope) -> asyncio.Task[None]:
        if scope not in self._loading:
            self._loading[scope] = asyncio.create_task(self._load_tree(scope))
        return self._loading[scope]

    async def _load_tree(self, scope: Scope) -> None:
        """Apart from `_read`. A large one takes seconds, and a lock's holder lets go if its read waits so long."""
        try:
            async with self._one_tree:
                tree = await read_database(lambda: _read_tree(scope))
            self._loaded.append(tree)
            await self._catch_up()
        finally:
            del self._loading[scope]

    async def _catch_up(self) -> None:
        """Callers who arrive together share a read."""
        if self._next_read is None or self._next_read.done():
            self._next_read = asyncio.create_task(self._read())
        await asyncio.shield(self._next_read)

    async def _read(self) -> None:
        async with self._reading:
            self._next_read = None
            self._make_room()
            wanted, self._wanted = self._wanted.difference(self._views.values), set()
            trees, self._loaded = self._loaded, []
            reading = await read_database(lambda: self._read_rows(wanted, trees))
            moved = {scope: entries[-1].modify_index for scope, entries in reading.changed.items()}
            moved |= {view.scope: reading.index for view in reading.loaded if view.scope in self._views.values}
            if max(moved.values(), default=0) > self._feed.index:  # a topic cannot be ahead of the feed
                await self._feed.catch_up()
            self._take(reading)
            self._feed.move({topic_of(scope): index for scope, index in moved.items()})

    @changes.snapshot()
    def _read_rows(self, wanted: Collection[Scope], trees: Sequence[_Tree]) -> _Reading:
        index, forgotten = changes.current_index(), rows.forgotten_up_to()
        new = [_updated(tree, index, forgotten) for tree in trees]
        if forgotten > self._index:
            return _Reading(index, forgotten, {}, new + _load({*wanted, *self._views.values}, forgotten))
        names = rows.changed_since(self._index) if self._views.values else []
        covered = {name: scopes for name in names if (scopes := list(self._views.covering(name)))}
        changed = defaultdict(list)
        for entry in sorted(rows.named(covered), key=lambda each: each.modify_index):
            for scope in covered[entry.key]:
                changed[scope].append(entry)
        return _Reading(index, forgotten, changed, new + _load(wanted, forgotten))

    def _take(self, reading: _Reading) -> None:
        views, now = self._views.values, time.monotonic()
        for scope, entries in reading.changed.items():
            self._size -= views[scope].size
            views[scope].apply(entries)
            self._size += views[scope].size
        for view in reading.loaded:
            self._size += view.size - (views[view.scope].size if view.scope in views else 0)
            self._views.put(view.scope, view)
            self._used_at.setdefault(view.scope, now)
        if reading.forgotten > self._forgotten:
            for view in views.values():
                view.forget_deletions(reading.forgotten)
            self._size = sum(view.size for view in views.values())
        self._index, self._forgotten = reading.index, reading.forgotten

    def _make_room(self) -> None:
        while self._used_at:
            scope, used_at = next(iter(self._used_at.items()))
            if time.monotonic() - used_at < (IN_USE_SECONDS if self._size > MOST_BYTES else IDLE_SECONDS):
                return
            del self._used_at[scope]
            self._size -= self._views.pop(scope).size
            self._feed.forget(topic_of(scope))


@changes.snapshot()
def _read_tree(scope: Scope) -> _Tree:
    return _Tree(changes.current_index(), _load([scope], rows.forgotten_up_to())[0])


def _updated(tree: _Tree, index: int, forgotten: int) -> View:
    scope = tree.view.scope
    if forgotten > tree.index:
        return _load([scope], forgotten)[0]
    if index > tree.index:
        tree.view.apply(rows.named([name for name in rows.changed_since(tree.index) if name.startswith(scope.name)]))
    return tree.view


def _load(scopes: Collection[Scope], forgotten: int) -> list[View]:
    named = {entry.key: [entry] for entry in rows.named([each.name for each in scopes if each.reach is Reach.KEY])}

    def entries_of(scope: Scope) -> list[Entry]:
        if scope.reach is Reach.KEY:
            return named.get(scope.name, [])
        return rows.under(scope.name, with_values=scope.reach is Reach.TREE)

    return [View(scope, entries_of(scope), forgotten) for scope in scopes]
