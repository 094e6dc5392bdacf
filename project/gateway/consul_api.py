"""/v1/ on the server: the catalog's reads, and the sections that apps serve. Its ACL calls go to Django."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from django.conf import settings

from apps.agents.consul_sections import ConsulCall, ConsulSection, not_allowed
from apps.agents.enrolment import TurnedAway
from apps.agents.live import LiveAgents
from apps.core.asgi import Reply, Request
from apps.core.errors import Refusal
from apps.core.limits import Rate
from apps.services.live import LiveCatalog
from trimtab_agent.shared import wire
from trimtab_agent.shared.consul_answers import read_at
from trimtab_agent.shared.credentials import consul_secret, digest_of
from trimtab_agent.shared.datacenter import require_datacenter
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import refuse_parameters, unserved


class ConsulApi:
    def __init__(
        self, catalog: LiveCatalog, bad_credentials: Rate, agents: LiveAgents, sections: Sequence[ConsulSection]
    ) -> None:
        self._agents = agents
        self._sections = {f"{path}/": section for section in sections for path in section.paths}
        self._bad_credentials = bad_credentials
        self._catalog = catalog
        address = urlsplit(settings.PUBLIC_URL).netloc
        self._datacenter: str = settings.DATACENTER
        self._constants = {
            "status/leader": address,
            "status/peers": [address],
            "catalog/datacenters": [self._datacenter],
        }

    async def answer(self, request: Request) -> Reply:
        path = request.path.removeprefix("/v1/")
        section = next((each for start, each in self._sections.items() if f"{path}/".startswith(start)), None)
        if path.startswith("agent/") and path != "agent/members":
            return Reply.text(
                404, "This is the server. Send /v1/agent/ calls to a host's agent, by default on port 8500."
            )
        try:
            require_datacenter(request.query, self._datacenter)
            if section:
                return await section.answer(await self._call(path, request))
            read = read_at(path, request.raw_query, self._datacenter)
            if read is None and path not in self._constants:
                return Reply.text(*unserved(path))
            if request.method != "GET":
                return not_allowed(request.method, "GET")
            if read:
                return await self._catalog.read(read, request)
            refuse_parameters(request.query)
            return Reply.json(self._constants[path])
        except BadInput as error:
            return Reply.text(400, str(error))
        except Refusal as refusal:
            if str(refusal) in (wire.TOKEN_UNKNOWN, wire.TOKEN_EXPIRED):
                self._bad_credentials.count(request.client)
            return Reply.text(refusal.status, str(refusal))
        except TurnedAway as refusal:  # of the agent, which is no fault of its caller's
            return Reply.text(503, refusal.failure.message)

    async def _call(self, path: str, request: Request) -> ConsulCall:
        method, agent = request.method, None
        if wire.SESSION_HEADER.lower() in request.headers:
            agent = await self._agents.authenticate(request)
            method = request.headers.get(wire.METHOD_HEADER.lower(), method)
        return ConsulCall(method, path, request, digest_of(consul_secret(dict(request.query), request.headers)), agent)
