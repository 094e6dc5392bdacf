"""The agent's copy of the keys that its callers have read, for each token apart. It is never written to disk.

The poll keeps fresh what is watched, or read again and again. The rest is fetched at each read, and kept for when the
server is away. Nothing of a lock is kept.
"""

import asyncio
import contextlib
import itertools
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import TIMEOUT, Link
from trimtab_agent.runtime.poller import Poller
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services.copy import KEEP_SECONDS
from trimtab_agent.services.http.relay import Relay
from trimtab_agent.shared import wire
from trimtab_agent.shared.kv import Operation, Reach, Scope, Verb
from trimtab_agent.shared.kv_requests import KeyRead
from trimtab_agent.shared.kv_views import ByScope, View

MOST_BYTES = 64 * 1024 * 1024
MOST_REREAD = 512  # scopes that are followed though nobody waits for them
FOLLOW_SECONDS = 600.0  # after the last read
NEW_POLL_SECONDS = 1.0  # between polls that are begun for them, since each costs a connection
FIRST_FETCH_SECONDS = 30.0  # a whole tree can be large


@dataclass(eq=False)
class _Held:
    name: str  # in polls
    token: str = field(repr=False)
    view: View
    version: wire.KeyVersion = wire.NO_KEYS
    is_withheld: bool = False  # the server will not have it copied, so its reads are passed on
    is_followed: bool = False  # by the last poll that was answered, and by the present one
    as_of: int = 0  # it shows all changes up to this index
    least: int = 0  # a caller here has written or seen up to this index, and must not be shown less
    confirmed_at: float = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # replaced after each change

    @property
    def has_copy(self) -> bool:
        """Not while it is withheld, nor afterwards until it is fetched again."""
        return self.version != wire.NO_KEYS

    @property
    def is_usable(self) -> bool:
        return self.has_copy and self.as_of >= self.least

    @property
    def watch(self) -> wire.KeyWatch:
        return wire.KeyWatch(self.token, self.view.scope, self.version)


class KeyCopy:
    def __init__(self, link: Link, poller: Poller, relay: Relay) -> None:
        self._link, self._poller, self._relay = link, poller, relay
        self._names = map(str, itertools.count())
        self._held: ByScope[dict[str, _Held]] = ByScope()  # and then by token
        self._by_use: OrderedDict[_Held, None] = OrderedDict()  # the oldest first
        self._size = 0
        self._reread: OrderedDict[_Held, float] = OrderedDict()  # with the time of the last read
        self._awaited: Counter[_Held] = Counter()
        self._asked: dict[_Held, wire.KeyVersion] = {}  # in the present poll
        self._next_poll_at = 0.0

    async def read(self, token: str, read: KeyRead) -> tuple[View, float | None] | None:
        """With the seconds since the server vouched for it, unless it does now. None if only the server can answer.

        Raises Unreachable if the server is away, and there is no copy or it lacks a write that went through here.
        """
        held, deadline = self._hold(token, read.scope), time.monotonic() + read.wait
        is_behind = held.view.index < read.index  # the caller has seen more than the copy has, and that may be a lock
        is_current = (self._is_current(held) and not is_behind) or await self._make_current(held, read)
        first = held.view.index
        while held.has_copy and first <= held.view.index <= read.index:  # it falls after a restore
            if not is_current and held.view.index < read.index:
                return None
            if (left := deadline - time.monotonic()) <= 0:
                break
            if held not in self._awaited and len(self._awaited) >= wire.MAX_WATCHED_KEYS - MOST_REREAD:
                return None
            await self._wait(held, left)
            is_current = self._is_current(held) or await self._make_current(held, read)
        return (held.view, self._age(held, is_current)) if held.has_copy else None

    def is_withheld(self, token: str, scope: Scope) -> bool:
        held = self._find(token, scope)
        return held is not None and held.is_withheld

    def note_answer(self, token: str, scope: Scope, index: int) -> None:
        """The server has answered a read itself, and it was no lock's."""
        if held := self._find(token, scope):
            held.is_withheld, held.least = False, max(held.least, index)

    def note_lock(self, token: str, scope: Scope) -> None:
        self._take(self._hold(token, scope), wire.NO_KEYS, wire.KeyNews(is_withheld=True))

    def note_write(self, operations: Iterable[Operation], index: int) -> None:
        """Also one that was declined, since its caller will read to see why."""
        for operation in operations:
            scopes = list(self._held.covering(operation.key))
            if operation.verb is Verb.DELETE_TREE:
                scopes += [scope for scope in self._held.values if scope.name.startswith(operation.key)]
            for held in (held for scope in scopes for held in self._held.values[scope].values()):
                held.least = max(held.least, index)

    def following(self) -> dict[str, Any]:
        idle = time.monotonic() - FOLLOW_SECONDS
        while self._reread and next(iter(self._reread.values())) < idle:
            self._reread.popitem(last=False)
        asked = {held: held.version for held in (*self._awaited, *self._reread) if not held.is_withheld}
        for held in self._asked.keys() - asked.keys():
            held.is_followed = False
        self._asked = asked
        return {"keys": {held.name: held.watch for held in asked}}

    def receive(self, reply: wire.PollReply) -> None:
        now = time.monotonic()
        for held, version in self._asked.items():
            if news := reply.keys.get(held.name):
                held.is_followed = self._take(held, version, news)
            elif held.version == version:
                held.is_followed, held.as_of, held.confirmed_at = True, max(held.as_of, reply.index), now

    def _find(self, token: str, scope: Scope) -> _Held | None:
        return self._held.values.get(scope, {}).get(token)

    def _hold(self, token: str, scope: Scope) -> _Held:
        if held := self._find(token, scope):
            self._by_use.move_to_end(held)
            if not held.is_withheld:
                self._reread[held] = time.monotonic()
                self._reread.move_to_end(held)
                if len(self._reread) > MOST_REREAD:
                    self._reread.popitem(last=False)
            return held
        if scope not in self._held.values:
            self._held.put(scope, {})
        held = self._held.values[scope][token] = _Held(next(self._names), token, View(scope))
        self._by_use[held] = None
        self._size += held.view.size
        self._make_room()
        return held

    def _is_current(self, held: _Held) -> bool:
        return held.is_followed and self._poller.current and held.is_usable

    async def _make_current(self, held: _Held, read: KeyRead) -> bool:
        """False if the server is away, and the copy will have to do."""
        if held.is_withheld:
            return True
        try:
            if self._link.down.is_set() and self._may_be_stale(held):
                return False
            is_large = read.scope.reach is not Reach.KEY and not held.has_copy and not read.index
            await self._fetch(held, FIRST_FETCH_SECONDS if is_large and self._link.up.is_set() else TIMEOUT)
        except Unreachable:
            if held.is_withheld or self._may_be_stale(held):
                return False
            raise
        if held in self._reread and not held.is_followed and time.monotonic() >= self._next_poll_at:
            self._next_poll_at = time.monotonic() + NEW_POLL_SECONDS
            await self._begin_poll()
        return True

    def _may_be_stale(self, held: _Held) -> bool:
        return held.is_usable and time.monotonic() - held.confirmed_at < KEEP_SECONDS

    async def _fetch(self, held: _Held, timeout: float) -> None:
        watch = held.watch
        path, message = f"/v1/{wire.KEY_NEWS_PATH}", msgspec.json.encode(watch)
        status, _, body = await self._relay.ask("POST", path, held.token, message, timeout)
        news = self._link.decode(status, body, wire.KeyNews) if status == 200 else wire.KeyNews(is_withheld=True)
        if not self._take(held, watch.version, news):  # the server's own answer is right in any case
            self._take(held, wire.NO_KEYS, wire.KeyNews(is_withheld=True))

    def _take(self, held: _Held, asked: wire.KeyVersion, news: wire.KeyNews) -> bool:
        """A poll and a fetch can overtake each other. Returns whether the copy is now as new as the news."""
        is_comparable = held.version.rights == news.version.rights
        if not (news.is_withheld or is_comparable or (held.version == asked and not held.is_withheld)):
            return False
        if news.is_withheld or held.version == asked or news.version.index > held.version.index:
            self._replace(held, news)
        held.as_of, held.least = max(held.as_of, news.as_of), max(held.least, news.as_of)
        held.confirmed_at = time.monotonic()
        return not news.is_withheld

    def _replace(self, held: _Held, news: wire.KeyNews) -> None:
        if news.version == held.version and news.is_withheld == held.is_withheld:
            return
        size = held.view.size
        if news.is_whole or news.is_withheld:
            held.view = View(held.view.scope)
        held.view.apply(news.entries)
        held.view.forget_deletions(news.version.index)
        held.view.index, held.version, held.is_withheld = news.version.index, news.version, news.is_withheld
        held.as_of, held.is_followed = news.as_of, held.is_followed and not news.is_withheld
        if held in self._by_use:
            self._size += held.view.size - size
            self._make_room()
        held.changed.set()
        held.changed = asyncio.Event()

    async def _wait(self, held: _Held, seconds: float) -> None:
        changed, deadline = held.changed, time.monotonic() + seconds
        self._awaited[held] += 1
        try:
            if held not in self._asked:
                await self._begin_poll()
            await wait_for(changed, deadline - time.monotonic())
        finally:
            self._awaited[held] -= 1
            if not self._awaited[held]:
                del self._awaited[held]

    async def _begin_poll(self) -> None:
        """A parked poll knows nothing of what has been read since it began."""
        if self._poller.current:
            with contextlib.suppress(Unreachable):
                await self._poller.refresh()

    def _age(self, held: _Held, is_current: bool) -> float | None:
        since = self._link.doubted_since if is_current else held.confirmed_at
        return None if since is None else time.monotonic() - since

    def _make_room(self) -> None:
        """What callers wait for is kept whatever its size, and so is the last that was read."""
        while self._size > MOST_BYTES and len(self._by_use) > len(self._awaited) + 1:
            if (held := next(iter(self._by_use))) in self._awaited:
                self._by_use.move_to_end(held)
                continue
            del self._by_use[held], self._held.values[held.view.scope][held.token]
            self._reread.pop(held, None)
            self._size -= held.view.size
            if not self._held.values[held.view.scope]:
                self._held.pop(held.view.scope)
