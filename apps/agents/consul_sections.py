"""How an app serves a part of Consul's API in the gateway, to callers and to the agents that pass their calls on."""

from collections.abc import Callable
from dataclasses import dataclass

from apps.access.live import LiveTokens
from apps.agents.models import Agent
from apps.agents.sections import Section, Writers
from apps.core.asgi import Reply, Request
from apps.core.limits import Places
from apps.core.live import ChangeFeed


@dataclass(frozen=True)
class Serving:
    """What the sections of one web process share."""

    feed: ChangeFeed
    writers: Writers
    tokens: LiveTokens
    blocking_reads: Places
    blind_seconds: Callable[[], float | None]


@dataclass(frozen=True)
class ConsulCall:
    method: str  # the caller's, which an agent may have passed on as a POST
    path: str  # after /v1/
    request: Request
    digest: str  # of the caller's token
    agent: Agent | None  # that passed it on


class ConsulSection(Section):
    """An app names its subclasses in its `Hooks`. Each web process makes one of each. It may take part in polls too."""

    paths: tuple[str, ...] = ()  # it gets each call whose path, after /v1/, is one of these or lies under one

    def __init__(self, serving: Serving) -> None:
        super().__init__(serving.feed, serving.writers)
        self._serving = serving

    async def answer(self, call: ConsulCall) -> Reply:
        """It may raise BadInput (400), a Refusal (its status), or Busy (503)."""
        raise NotImplementedError


def not_allowed(method: str, *allowed: str) -> Reply:
    return Reply.text(405, f"The method {method} is not allowed here.", {"Allow": ", ".join(allowed)})
