"""Agents' credentials and heartbeats, held in the gateway's memory."""

import hmac
import re
import time
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from apps.agents.enrolment import TurnedAway
from apps.agents.models import AGENT_TOPIC, Agent
from apps.core import pulses
from apps.core.asgi import Request
from apps.core.changes import writing
from apps.core.limits import Rate
from apps.core.live import ChangeFeed, DatabaseThreads, KeyedCache
from apps.core.prepared import Prepared
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import bearer, sha256

_BATCH = 900  # keys in one UPDATE
_ID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

_agents = Prepared(lambda keys: Agent.objects.filter(pk__in=keys, kind=Agent.Kind.TRIMTAB).order_by())


class LiveAgents:
    def __init__(self, feed: ChangeFeed, bad_credentials: Rate) -> None:
        self._feed = feed
        self._bad_credentials = bad_credentials
        self._cache = KeyedCache(feed, AGENT_TOPIC, _load)

    async def authenticate(self, request: Request, *, in_session: bool = True) -> Agent:
        """Good credentials pass, however many bad ones have come from the same address."""
        try:
            return await self._check(request, in_session)
        except TurnedAway as refusal:
            if refusal.failure.code == wire.UNKNOWN_AGENT:
                self._bad_credentials.count(request.client)
            await self._feed.catch_up()  # another web process may have just enrolled or greeted it
            return await self._check(request, in_session)

    async def _check(self, request: Request, in_session: bool) -> Agent:
        agent_id, _, secret = bearer(request.headers).partition(":")
        agent = (await self._cache.get(AGENT_TOPIC + agent_id.lower()))[1] if _ID.fullmatch(agent_id) else None
        rejoin = "To join again, start it with a new --join secret."
        if agent is None or not hmac.compare_digest(agent.digest, sha256(secret)):
            raise TurnedAway(wire.UNKNOWN_AGENT, f"The server does not know this agent. {rejoin}", 401)
        if agent.revoked_at:
            raise TurnedAway(wire.REVOKED, f"This agent is revoked: {agent.revoked_why}. {rejoin}", 403)
        if in_session and not (agent.session and agent.session == request.headers.get(wire.SESSION_HEADER.lower())):
            raise TurnedAway(wire.NO_SESSION, "Another run of this agent holds the session.")
        return agent


def _load(keys: list[str]) -> dict[str, Agent | None]:
    found = {str(agent.pk): agent for agent in _agents([UUID(key) for key in keys])}
    return {key: found.get(key) for key in keys}


class Heartbeats:
    """Gathered here and stored in batches: at 10,000 agents, row-by-row writes would take over a core."""

    def __init__(self) -> None:
        self.flush_seconds = min(1.0, settings.HEARTBEAT_SECONDS / 4)
        self._in_step: dict[UUID, bool] = {}
        self._last_flush: float | None = None
        self._database = DatabaseThreads(1)  # its own, so that a queue of reports does not look like silence

    def note(self, agent: Agent, *, in_step: bool) -> None:
        self._in_step[agent.pk] = in_step or self._in_step.get(agent.pk, False)

    async def flush(self) -> None:
        heard, self._in_step = self._in_step, {}
        last_flush, self._last_flush = self._last_flush, None
        await self._database(lambda: _store(heard, last_flush))
        self._last_flush = time.monotonic()


@writing()
def _store(heard: dict[UUID, bool], last_flush: float | None) -> None:
    now = timezone.now()
    for in_step, stamps in ((True, {"last_seen": now, "last_in_step": now}), (False, {"last_seen": now})):
        agents = sorted(agent for agent, was in heard.items() if was == in_step)
        for start in range(0, len(agents), _BATCH):
            Agent.objects.filter(pk__in=agents[start : start + _BATCH]).update(**stamps)
    after_a_gap = last_flush is None or time.monotonic() - last_flush > settings.HEARTBEAT_SECONDS
    pulses.note(pulses.WEB, after_a_gap=after_a_gap)
