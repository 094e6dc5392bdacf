"""/v1/agent/self and /v1/agent/reload: the agent itself."""

from aiohttp import web

from trimtab_agent import __version__
from trimtab_agent.runtime.link import Link
from trimtab_agent.services.actions import Actions
from trimtab_agent.services.http.requests import json_response, taking, token_of
from trimtab_agent.services.registry import Registry
from trimtab_agent.shared import consul_shapes as shapes
from trimtab_agent.shared.addresses import split_address
from trimtab_agent.shared.catalog import ListedNode

REVISION = shapes.REVISION_PREFIX + __version__
_OFF = -1  # as Consul gives a port that is not open


class SelfApi:
    def __init__(self, link: Link, registry: Registry, actions: Actions, dns_address: str) -> None:
        self._link = link
        self._registry = registry
        self._actions = actions
        self._dns_address = dns_address

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/agent/self", taking(self._describe)), web.put("/v1/agent/reload", taking(self._reload))]

    async def _describe(self, request: web.Request) -> web.Response:
        """Go's client reads it as objects within an object, so nothing else may stand at the top."""
        identity, dns = self._link.identity, self._dns_address
        await self._actions.require(token_of(request), "read", "agent", identity.host)
        address = self._link.welcome.address if self._link.welcome else ""
        node = ListedNode(identity.host, str(identity.agent_id), address, {}, 0, 0)
        common = {
            **dict.fromkeys(("Datacenter", "PrimaryDatacenter"), identity.datacenter),
            "NodeName": node.name,
            "NodeID": node.id,
            "Version": shapes.CONSUL_VERSION,
            "Revision": REVISION,
        }
        settings = {
            "ACLsEnabled": True,
            "ConnectEnabled": False,
            "DNSAddrs": [f"tcp://{dns}", f"udp://{dns}"] if dns else [],
            "DNSPort": split_address(dns)[1] if dns else _OFF,
            "GRPCPort": _OFF,
            "GRPCTLSPort": _OFF,
        }
        stats = {
            "agent": {"services": str(len(self._registry.services)), "checks": str(len(self._registry.checks))},
            "build": {"version": shapes.CONSUL_VERSION, "revision": REVISION},
        }
        return json_response(
            {
                "Config": {**common, "Server": False},
                "DebugConfig": common | settings,
                "Member": shapes.member(node, identity.datacenter),
                "Meta": {},
                "Stats": stats,
            }
        )

    async def _reload(self, request: web.Request) -> web.Response:
        await self._actions.reload_files(token_of(request))
        return web.Response()
