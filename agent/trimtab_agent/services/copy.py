"""The agent's copy of those parts of the catalog, and those tokens' rights, that its callers have asked for.

The server keeps it fresh through the poll. It is kept on disk, so that discovery outlives the server.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from trimtab_agent.runtime.clock import SteadyClock
from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.poller import Poller
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services.ledger import Refused
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.catalog import Slice

log = logging.getLogger(__name__)
FILE = "catalog.json"
KEEP_SECONDS = 72 * 3600
SAVE_AT_LEAST_EVERY = 600.0


class _Saved(msgspec.Struct):
    confirmed_at: float = 0
    tokens: dict[str, wire.TokenUpdate] = {}
    topics: dict[str, wire.TopicUpdate] = {}
    used_at: dict[str, float] = {}  # of both tokens and topics


class CatalogCopy:
    def __init__(self, folder: DataFolder, poller: Poller) -> None:
        self._folder = folder
        self._poller = poller
        self._clock = SteadyClock.of(folder)
        try:
            self._saved = folder.read(FILE, _Saved) or _Saved()
        except CannotRun as error:
            log.warning("Starting with no copy of the catalog. %s", error)
            self._saved = _Saved()
        self._saved.confirmed_at = min(self._saved.confirmed_at, self._clock.now())  # a reboot can set the clock back
        self._rights = {proof: Rights(update.rights.rules) for proof, update in self._saved.tokens.items()}
        self._awaited: list[tuple[str, str | None]] = []  # the token and topic of each caller who waits for the server
        self._index = 0
        self._unsaved = asyncio.Event()
        self.changed = asyncio.Event()  # replaced after each change

    def age(self) -> float | None:
        """Seconds since the server last vouched for the copy, or None while it does."""
        return None if self._poller.current else self._clock.now() - self._saved.confirmed_at

    async def rights(self, proof: str, *, fresh: bool = False) -> Rights:
        """Raises Refused for a token that is no good, and Unreachable when there is no telling."""
        await self._ensure(proof, None, fresh=fresh)
        return self._usable_rights(proof)

    async def read(self, proof: str, topic: str, since: int, fresh: bool) -> tuple[Rights, wire.TopicUpdate]:
        """`since` is an index that the copy should have reached; it is not insisted on while the server is away."""
        if not fresh and self._poller.current and self._index < since:
            await self.catch_up()
        await self._ensure(proof, topic, fresh=fresh)
        return self._usable_rights(proof), self._saved.topics[topic]

    def holds(self, topic: str) -> bool:
        return topic in self._saved.topics

    def held_rights(self, proof: str) -> Rights:
        """Like `rights`, but never asks the server."""
        self._use_held(proof, proof in self._saved.tokens)
        return self._usable_rights(proof)

    def held_slice(self, topic: str) -> Slice:
        """Never asks the server, and raises Unreachable if there is no copy."""
        self._use_held(topic, self.holds(topic))
        return self._saved.topics[topic].slice

    async def catch_up(self) -> None:
        """Lets a caller read its own write, if the server can be reached."""
        with contextlib.suppress(Unreachable):
            await self._poller.refresh()

    def following(self) -> dict[str, Any]:
        self._forget_unused()
        tokens = {proof: update.version for proof, update in self._saved.tokens.items()}
        topics = {topic: update.version for topic, update in self._saved.topics.items()}
        for proof, topic in self._awaited:
            if len(tokens) < wire.MAX_WATCHED_TOKENS:
                tokens.setdefault(proof, -1)
            if topic and len(topics) < wire.MAX_WATCHED_TOPICS:
                topics.setdefault(topic, "")
        return {"tokens": tokens, "topics": topics}

    def receive(self, reply: wire.PollReply) -> None:
        self._index = reply.index
        self._saved.confirmed_at = self._clock.now()
        if reply.tokens or reply.topics:
            self._saved.tokens |= reply.tokens
            self._saved.topics |= reply.topics
            self._rights |= {proof: Rights(update.rights.rules) for proof, update in reply.tokens.items()}
            self.changed.set()
            self.changed = asyncio.Event()
            self._unsaved.set()  # last, so that watchers are answered before the disk is waited for

    async def keep_saved(self, note_write: Callable[[OSError | None], None]) -> None:
        try:
            while True:
                await wait_for(self._unsaved, SAVE_AT_LEAST_EVERY)
                self._unsaved.clear()
                note_write(self._save())
                await asyncio.sleep(1)
        finally:
            self._save()

    def _save(self) -> OSError | None:
        try:
            self._folder.write(FILE, self._saved)
        except OSError as error:
            self._unsaved.set()
            return error
        return None

    async def _ensure(self, proof: str, topic: str | None, *, fresh: bool) -> None:
        if fresh or (self.age() or 0) > KEEP_SECONDS or not self._holds(proof, topic):
            self._awaited.append((proof, topic))
            try:
                await self._poller.refresh()
            finally:
                self._awaited.remove((proof, topic))
            if not self._holds(proof, topic):
                raise Unreachable("too many new tokens or names are being asked about at once")
        self._saved.used_at |= dict.fromkeys(filter(None, (proof, topic)), self._clock.now())

    def _use_held(self, key: str, is_held: bool) -> None:
        if not is_held or (self.age() or 0) > KEEP_SECONDS:
            raise Unreachable("the agent has no copy of this")
        self._saved.used_at[key] = self._clock.now()

    def _holds(self, proof: str, topic: str | None) -> bool:
        return proof in self._saved.tokens and (topic is None or topic in self._saved.topics)

    def _usable_rights(self, proof: str) -> Rights:
        if refusal := self._saved.tokens[proof].rights.refusal_at(time.time()):
            raise Refused(refusal)
        return self._rights[proof]

    def _forget_unused(self) -> None:
        """Leaves half of each limit free for newcomers. Tokens that are no good go first, but not while awaited."""
        saved, now = self._saved, self._clock.now()
        awaited = {key for pair in self._awaited for key in pair}
        used_at = {
            key: now if key in awaited else saved.used_at.get(key, now) for key in (*saved.tokens, *saved.topics)
        }

        def to_keep(keys: Iterable[str], limit: int) -> list[str]:
            recent = (key for key in keys if used_at[key] > now - KEEP_SECONDS)
            ranked = sorted(recent, key=lambda key: (key in no_good, -used_at[key]))
            return [key for rank, key in enumerate(ranked) if rank < limit // 2 or key in awaited]

        no_good = {proof for proof, update in saved.tokens.items() if update.rights.refusal_at(time.time())}
        saved.tokens = {key: saved.tokens[key] for key in to_keep(saved.tokens, wire.MAX_WATCHED_TOKENS)}
        saved.topics = {key: saved.topics[key] for key in to_keep(saved.topics, wire.MAX_WATCHED_TOPICS)}
        saved.used_at = {key: used_at[key] for key in (*saved.tokens, *saved.topics)}
        self._rights = {key: self._rights[key] for key in saved.tokens}
