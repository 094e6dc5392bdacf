"""/v1/agent/health/service/: this host's own verdict on a service, as a status code that a load balancer can poll."""

from aiohttp import web

from trimtab_agent.runtime.identity import Identity
from trimtab_agent.services.actions import require_right
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.http.local import local_check, local_service
from trimtab_agent.services.http.requests import json_response, taking, token_of
from trimtab_agent.services.registry import HeldService, Registry
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.consul_shapes import Json
from trimtab_agent.shared.services import is_maintenance, worst
from trimtab_agent.shared.text import one_line
from trimtab_agent.shared.tree import BadInput

_CODES = {"passing": 200, "warning": 429, "critical": 503, "maintenance": 503}  # from best to worst


class HealthApi:
    def __init__(self, identity: Identity, registry: Registry, copy: CatalogCopy) -> None:
        self._identity = identity
        self._registry = registry
        self._copy = copy

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/agent/health/service/id/{id:.+}", taking(self._by_id, "format")),
            web.get("/v1/agent/health/service/name/{name:.+}", taking(self._by_name, "format")),
        ]

    async def _by_id(self, request: web.Request) -> web.Response:
        service_id, rights = request.match_info["id"], await self._copy.rights(token_of(request))
        if (held := self._registry.services.get(service_id)) is None:
            nothing = {"AggregatedStatus": "critical", "Service": None, "Checks": None}
            return _answer(request, 404, f"ServiceId {one_line(service_id)} not found", nothing)
        require_right(rights, "read", "service", held.service.name)
        entry = self._entry(held, rights)
        return _answer(request, _CODES[entry["AggregatedStatus"]], entry["AggregatedStatus"], entry)

    async def _by_name(self, request: web.Request) -> web.Response:
        name, rights = request.match_info["name"], await self._copy.rights(token_of(request))
        require_right(rights, "read", "service", name)
        named = (held for held in self._registry.services.values() if held.service.name.lower() == name.lower())
        if not (entries := [self._entry(held, rights) for held in named]):
            return _answer(request, 404, f"ServiceName {one_line(name)} Not Found", [])
        status = max((entry["AggregatedStatus"] for entry in entries), key=list(_CODES).index)
        return _answer(request, _CODES[status], status, entries)

    def _entry(self, held: HeldService, rights: Rights) -> Json:
        """The host's checks always count, but are shown only to a token that may read them."""
        own, of_host = self._registry.checks_of(held.service.id), self._registry.checks_of("")
        checks = own | of_host
        if self._registry.in_maintenance or any(map(is_maintenance, checks)):
            status = "maintenance"
        else:  # the checks of a service that is not listed do not run
            status = worst(check.status for check in checks.values()) if held.is_listed else "critical"
        shown = checks if rights.may_read("node", self._identity.host) else own
        return {
            "AggregatedStatus": status,
            "Service": local_service(held.service, self._identity),
            "Checks": [local_check(check, self._registry, self._identity) for check in shown.values()],
        }


def _answer(request: web.Request, code: int, text: str, body: object) -> web.Response:
    if (asked := request.query.get("format", "")) not in ("", "text", "json"):
        raise BadInput('format must be "text" or "json"')
    if asked == "text" or request.headers.get("Accept", "").startswith("text/plain"):
        return web.Response(status=code, text=text, headers={"X-Content-Type-Options": "nosniff"})
    response = json_response(body)
    response.set_status(code)
    return response
