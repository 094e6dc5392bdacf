"""Most of a large fleet's requests are heartbeats that repeat the one before, byte for byte. They need no reading."""

from typing import NamedTuple
from uuid import UUID

import msgspec

from apps.agents.heartbeats import Heard, Heartbeats
from apps.core.limits import Busy, OverLimit, Rate
from apps.core.live import MOST_CACHED, ChangeFeed

LARGEST_REPEAT = 2048


class _InStep(NamedTuple):
    agent_id: UUID
    topics: tuple[str, ...]  # all that the verdict rests on
    as_of: int  # the change index
    is_direct: bool


class Repeats:
    """Each agent's last heartbeat that was in step. The same bytes are in step again, until one of its topics moves."""

    def __init__(self, feed: ChangeFeed, heartbeats: Heartbeats, agent_requests: Rate) -> None:
        self._feed = feed
        self._heartbeats = heartbeats
        self._agent_requests = agent_requests
        self._verdicts: dict[bytes, _InStep] = {}
        self._last_sent: dict[UUID, bytes] = {}

    def remember(self, sent: bytes, agent_id: UUID, topics: tuple[str, ...], index: int, is_direct: bool) -> None:
        if len(sent) > LARGEST_REPEAT:
            return
        if len(self._last_sent) >= MOST_CACHED:
            self._verdicts.clear()
            self._last_sent.clear()
        self._verdicts.pop(self._last_sent.get(agent_id, b""), None)
        self._verdicts[sent], self._last_sent[agent_id] = _InStep(agent_id, topics, index, is_direct), sent

    def answer(self, sent: bytes) -> bytes | None:
        """The reply's body. None leaves the request to its handler, which also words any refusal."""
        verdict = self._verdicts.get(sent)
        if verdict is None or self._feed.has_moved(verdict.topics, verdict.as_of):
            return None
        try:
            self._heartbeats.require_storing()
            self._agent_requests.count(verdict.agent_id)
        except (Busy, OverLimit):
            return None
        self._heartbeats.note(verdict.agent_id, Heard.IN_STEP)
        return msgspec.json.encode(self._heartbeats.reply(is_direct=verdict.is_direct))
