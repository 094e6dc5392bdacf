"""/v1/ on the server: Consul's reads. Its ACL calls go to Django."""

from urllib.parse import urlsplit

from django.conf import settings

from apps.core.asgi import Reply, Request
from apps.core.errors import Forbidden
from apps.core.limits import Rate
from apps.services.live import LiveCatalog
from trimtab_agent.shared.consul_answers import read_at
from trimtab_agent.shared.datacenter import require_datacenter
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import NO_CATALOG_WRITES, refuse_parameters, unserved


class ConsulApi:
    def __init__(self, catalog: LiveCatalog, bad_credentials: Rate) -> None:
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
        if path in ("catalog/register", "catalog/deregister"):
            return Reply.text(403, NO_CATALOG_WRITES)
        if path.startswith("agent/") and path != "agent/members":
            return Reply.text(
                404, "This is the server. Send /v1/agent/ calls to a host's agent, by default on port 8500."
            )
        try:
            require_datacenter(request.query, self._datacenter)
            read = read_at(path, request.raw_query, self._datacenter)
            if read is None and path not in self._constants:
                return Reply.text(*unserved(path))
            if request.method != "GET":
                return Reply.text(405, f"The method {request.method} is not allowed here.", {"Allow": "GET"})
            if read:
                return await self._catalog.read(read, request)
            refuse_parameters(request.query)
            return Reply.json(self._constants[path])
        except BadInput as error:
            return Reply.text(400, str(error))
        except Forbidden as refusal:  # of the token as a whole: what it may not read is only left out
            self._bad_credentials.count(request.client)
            return Reply.text(403, str(refusal))
