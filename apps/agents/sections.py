"""How an app takes part in the agents' protocol: with calls, downloads, and a section of each poll."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from apps.agents.models import Agent
from apps.core.asgi import FileReply, Reply, Request
from apps.core.live import ChangeFeed, DatabaseThreads, write_database
from trimtab_agent.shared import wire

T = TypeVar("T")
SMALL_MESSAGE_BYTES = 16 * 1024


class Call(NamedTuple):
    """POST /agent/v1/NAME."""

    kind: type  # of the agent's message
    answer: Callable[[Agent, Any], Awaitable[Any]]  # None is sent as an empty message
    limit: int = wire.MAX_MESSAGE_BYTES
    in_session: bool = True


class Download(NamedTuple):
    """GET /agent/v1/NAME/SHA256."""

    answer: Callable[[Agent, str, Request], Awaitable[Reply | FileReply]]
    in_session: bool = True


@dataclass(frozen=True)
class Patience:
    """Seconds that work may wait for its turn. Each is less than the agent waits, or the work is for nobody."""

    write: float = 3.0
    large_fleet_sync: float = 8.0
    assignment: float = 8.0
    run: float = 45.0


class Writers:
    """The threads that a web process writes with, for agents."""

    def __init__(self, feed: ChangeFeed, patience: Patience) -> None:
        self.patience = patience
        self.backlog = DatabaseThreads(1)  # for what can wait, so that a heap of it holds up no registration
        self._feed = feed

    async def write(self, change: Callable[[], T]) -> T:
        """What the agent is told is done can be read back at once."""
        result = await write_database(change, self.patience.write)
        await self._feed.catch_up()
        return result


class Section:
    """An app names its subclass in its `Hooks`. Each web process makes one."""

    def __init__(self, feed: ChangeFeed, writers: Writers) -> None:
        self._feed = feed
        self._writers = writers

    def calls(self) -> Mapping[str, Call]:
        return {}

    def downloads(self) -> Mapping[str, Download]:
        return {}

    def poll_topics(self, agent: Agent, poll: wire.Poll) -> list[str]:
        """Those that end a parked poll."""
        return []

    async def poll_news(self, agent: Agent, poll: wire.Poll) -> dict[str, object]:
        """Fields of `wire.PollReply`, for whatever differs from the agent's versions."""
        return {}
