"""Agents' credentials, held in the gateway's memory."""

import hmac
import re

from apps.agents.enrolment import TurnedAway
from apps.agents.models import AGENT_TOPIC, Agent
from apps.core.asgi import Request
from apps.core.limits import Rate
from apps.core.live import ChangeFeed, KeyedCache
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import bearer, sha256

_ID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class LiveAgents:
    def __init__(self, feed: ChangeFeed, bad_credentials: Rate) -> None:
        self._feed = feed
        self._bad_credentials = bad_credentials
        self._cache = KeyedCache(feed, AGENT_TOPIC, _load)

    async def load_all(self) -> None:
        await self._cache.load_ahead(Agent.objects.own().values_list("pk", flat=True))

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
    found = {str(agent.pk): agent for agent in Agent.objects.filter(pk__in=keys, kind=Agent.Kind.TRIMTAB).order_by()}
    return {key: found.get(key) for key in keys}
