"""/v1/agent/: this host's own services and checks."""

from aiohttp import web

from trimtab_agent.runtime.identity import Identity
from trimtab_agent.services.actions import Actions, Unknown
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.http.requests import fields_of, json_response, query_of, taking, token_of
from trimtab_agent.services.registry import Application, HeldCheck, Registry
from trimtab_agent.shared import consul_selectors as selectors
from trimtab_agent.shared import consul_shapes as shapes
from trimtab_agent.shared.consul_reads import filter_of, parse_flag
from trimtab_agent.shared.definitions import read_check, read_service, read_status
from trimtab_agent.shared.durations import format_duration
from trimtab_agent.shared.filters import matching
from trimtab_agent.shared.services import Service, Status
from trimtab_agent.shared.text import one_line
from trimtab_agent.shared.tree import BadInput

_STATUS_OF_VERB: dict[str, Status] = {"pass": "passing", "warn": "warning", "fail": "critical"}


def local_service(service: Service, identity: Identity) -> shapes.Json:
    return {**shapes.agent_service(service), "Datacenter": identity.datacenter}


def local_check(held: HeldCheck, registry: Registry, identity: Identity) -> shapes.Json:
    """Ansible compares the interval and the timeout with its own."""
    service = registry.services[held.service_id].service if held.service_id else None
    timing = {"Interval": held.definition.interval, "Timeout": held.definition.timeout}
    written = {key: format_duration(seconds) if seconds else "" for key, seconds in timing.items()}
    return shapes.agent_check(identity.host, held.result(), service) | written


class LocalApi:
    def __init__(
        self, identity: Identity, registry: Registry, actions: Actions, copy: CatalogCopy, allow_scripts: bool
    ) -> None:
        self._identity = identity
        self._registry = registry
        self._actions = actions
        self._copy = copy
        self._allow_scripts = allow_scripts

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/agent/services", taking(self._list_services, "filter")),
            web.get("/v1/agent/checks", taking(self._list_checks, "filter")),
            web.put("/v1/agent/maintenance", taking(self._set_maintenance, "enable", "reason")),
            web.put("/v1/agent/service/register", taking(self._register_service, "replace-existing-checks")),
            web.put("/v1/agent/service/deregister/{id:.+}", taking(self._deregister_service)),
            web.put("/v1/agent/service/maintenance/{id:.+}", taking(self._set_maintenance, "enable", "reason")),
            web.get("/v1/agent/service/{id:.+}", taking(self._show_service)),
            web.put("/v1/agent/check/register", taking(self._register_check)),
            web.put("/v1/agent/check/deregister/{id:.+}", taking(self._deregister_check)),
            web.put("/v1/agent/check/update/{id:.+}", taking(self._update_check)),
            web.put("/v1/agent/check/{verb:pass|warn|fail}/{id:.+}", taking(self._mark_check, "note")),
        ]

    async def _list_services(self, request: web.Request) -> web.Response:
        wanted = filter_of(query_of(request), selectors.SERVICE)
        rights = await self._copy.rights(token_of(request))
        services = (held.service for held in self._registry.services.values())
        visible = (local_service(each, self._identity) for each in services if rights.may_read("service", each.name))
        return json_response({each["ID"]: each for each in matching(wanted, visible)})

    async def _show_service(self, request: web.Request) -> web.Response:
        if (held := self._registry.services.get(request.match_info["id"])) is None:
            raise Unknown(f"unknown service ID: {one_line(request.match_info['id'])}")  # Consul's words, here
        await self._actions.require(token_of(request), "read", "service", held.service.name)
        return json_response(local_service(held.service, self._identity))

    async def _list_checks(self, request: web.Request) -> web.Response:
        wanted = filter_of(query_of(request), selectors.CHECK)
        rights = await self._copy.rights(token_of(request))
        host, checks = self._identity.host, {}
        for check_id, held in self._registry.checks.items():
            service = self._registry.services[held.service_id].service if held.service_id else None
            if rights.may_read("service", service.name) if service else rights.may_read("node", host):
                checks[check_id] = local_check(held, self._registry, self._identity)
        return json_response({check["CheckID"]: check for check in matching(wanted, checks.values())})

    async def _register_service(self, request: web.Request) -> web.Response:
        registration = read_service(await fields_of(request), allow_scripts=self._allow_scripts)
        key = "replace-existing-checks"
        replace_checks = key in request.query and parse_flag(key, request.query[key] or "true")
        await self._actions.register_service(Application(registration, token_of(request), replace_checks))
        return web.Response()

    async def _deregister_service(self, request: web.Request) -> web.Response:
        await self._actions.deregister_service(request.match_info["id"], token_of(request))
        return web.Response()

    async def _set_maintenance(self, request: web.Request) -> web.Response:
        if "enable" not in request.query:
            raise BadInput("enable is required: ?enable=true or ?enable=false")
        enable, reason = parse_flag("enable", request.query["enable"]), request.query.get("reason", "")
        await self._actions.set_maintenance(request.match_info.get("id", ""), enable, reason, token_of(request))
        return web.Response()

    async def _register_check(self, request: web.Request) -> web.Response:
        definition = read_check(await fields_of(request), allow_scripts=self._allow_scripts)
        await self._actions.register_check(definition, token_of(request))
        return web.Response()

    async def _deregister_check(self, request: web.Request) -> web.Response:
        await self._actions.deregister_check(request.match_info["id"], token_of(request))
        return web.Response()

    async def _update_check(self, request: web.Request) -> web.Response:
        fields = await fields_of(request)
        status, output = read_status(fields), fields.raw_text("Output")
        fields.finish()
        await self._actions.update_check(request.match_info["id"], status, output, token_of(request))
        return web.Response()

    async def _mark_check(self, request: web.Request) -> web.Response:
        status, note = _STATUS_OF_VERB[request.match_info["verb"]], request.query.get("note", "")
        await self._actions.update_check(request.match_info["id"], status, note, token_of(request))
        return web.Response()
