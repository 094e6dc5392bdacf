"""The agent's copy of those parts of the catalog, and those tokens' rights, that its callers have asked for.

The server keeps it fresh through the poll. It is kept on disk, so that discovery outlives the server.
"""

import asyncio
import contextlib
import logging
import time
from typing import Any

import msgspec

from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.poller import Poller
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services.ledger import Refused
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights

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
        try:
            self._saved = folder.read(FILE, _Saved) or _Saved()
        except CannotRun as error:
            log.warning("Starting with no copy of the catalog. %s", error)
            self._saved = _Saved()
        self._rights = {proof: Rights(update.rights.rules) for proof, update in self._saved.tokens.items()}
        self._wanted_tokens: set[str] = set()
        self._wanted_topics: set[str] = set()
        self._index = 0
        self._unsaved = asyncio.Event()
        self.changed = asyncio.Event()  # replaced after each change

    def age(self) -> float | None:
        """Seconds since the server last vouched for the copy, or None while it does."""
        return None if self._poller.current else time.time() - self._saved.confirmed_at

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

    async def catch_up(self) -> None:
        """Lets a caller read its own write, if the server can be reached."""
        with contextlib.suppress(Unreachable):
            await self._poller.refresh()

    def following(self) -> dict[str, Any]:
        self._forget_unused()
        tokens = {proof: update.version for proof, update in self._saved.tokens.items()}
        topics = {topic: update.version for topic, update in self._saved.topics.items()}
        return {
            "tokens": _with_wanted(tokens, self._wanted_tokens, -1, wire.MAX_WATCHED_TOKENS),
            "topics": _with_wanted(topics, self._wanted_topics, "", wire.MAX_WATCHED_TOPICS),
        }

    def receive(self, reply: wire.PollReply) -> None:
        self._index = reply.index
        self._saved.confirmed_at = time.time()
        if reply.tokens or reply.topics:
            self._saved.tokens |= reply.tokens
            self._saved.topics |= reply.topics
            self._rights |= {proof: Rights(update.rights.rules) for proof, update in reply.tokens.items()}
            self._unsaved.set()
            self.changed.set()
            self.changed = asyncio.Event()

    async def keep_saved(self) -> None:
        try:
            while True:
                await wait_for(self._unsaved, SAVE_AT_LEAST_EVERY)
                self._unsaved.clear()
                self._save()
                await asyncio.sleep(1)
        finally:
            self._save()

    def _save(self) -> None:
        try:
            self._folder.write(FILE, self._saved)
        except OSError as error:
            log.error("Cannot save the copy of the catalog: %s.", error.strerror)

    async def _ensure(self, proof: str, topic: str | None, *, fresh: bool) -> None:
        saved = self._saved
        fresh = fresh or (self.age() or 0) > KEEP_SECONDS
        while fresh or proof not in saved.tokens or (topic and topic not in saved.topics):
            fresh = False
            self._wanted_tokens.add(proof)
            self._wanted_topics.update([topic] if topic else [])
            try:
                await self._poller.refresh()
            finally:
                self._wanted_tokens.discard(proof)
                self._wanted_topics.discard(topic or "")
        saved.used_at[proof] = time.time()
        if topic:
            saved.used_at[topic] = time.time()

    def _usable_rights(self, proof: str) -> Rights:
        token = self._saved.tokens[proof].rights
        if token.refusal:
            raise Refused(token.refusal)
        if token.expires_at is not None and token.expires_at <= time.time():
            raise Refused(wire.TOKEN_EXPIRED)
        return self._rights[proof]

    def _forget_unused(self) -> None:
        """Leaves half of each limit free for newcomers. Tokens that are no good go first."""
        saved, now = self._saved, time.time()
        used_at = {key: saved.used_at.get(key, now) for key in (*saved.tokens, *saved.topics)}
        recent = sorted((key for key in used_at if used_at[key] > now - KEEP_SECONDS), key=lambda key: -used_at[key])
        tokens = sorted((key for key in recent if key in saved.tokens), key=lambda k: saved.tokens[k].rights.refusal)
        topics = [key for key in recent if key in saved.topics]
        saved.tokens = {key: saved.tokens[key] for key in tokens[: wire.MAX_WATCHED_TOKENS // 2]}
        saved.topics = {key: saved.topics[key] for key in topics[: wire.MAX_WATCHED_TOPICS // 2]}
        saved.used_at = {key: used_at[key] for key in (*saved.tokens, *saved.topics)}
        self._rights = {key: self._rights[key] for key in saved.tokens}


def _with_wanted(held: dict[str, Any], wanted: set[str], no_version: object, limit: int) -> dict[str, Any]:
    return held | dict.fromkeys(sorted(wanted - held.keys())[: limit - len(held)], no_version)
