"""Any number of stand-in Consul agents in one thread, each on a loopback port of its own."""

import asyncio
import socket
import threading
from dataclasses import dataclass, field

from aiohttp import web

TOKEN = "stand-in-5ecret"


def service(name, **fields):
    return {"ID": name, "Service": name, "Port": 80, "Tags": None, **fields}


def check(service_id, status="passing", **fields):
    names = {"CheckID": f"service:{service_id}", "ServiceID": service_id, "ServiceName": service_id}
    return {**names, "Status": status, **fields}


@dataclass
class StandIn:
    name: str
    url: str = ""
    held: list = field(default_factory=list)
    held_checks: list = field(default_factory=list)
    listed: list = field(default_factory=list)
    listed_checks: list = field(default_factory=lambda: [{"CheckID": "serfHealth", "Status": "passing"}])
    status: int | None = 1  # as a member; None for an external node
    listed_id: str | None = None
    interfere: object = None  # given each path; it may change things, or return the answer
    hangs: bool = False
    segment: str = ""

    @property
    def entry(self):
        meta = {"consul-network-segment": self.segment} if self.status else None
        return {"Node": self.name, "ID": f"id-{self.name}" if self.listed_id is None else self.listed_id, "Meta": meta}


class StandInCluster:
    def __init__(self, count=2, tls=None):
        self._tls = tls
        self.nodes = [StandIn(f"node-{number}") for number in range(count)]
        self.requests = []
        self.may_read = lambda resource, name: True
        self.has_leader = True
        self.version = "1.7.3"
        self.namespaces = None  # with a list, it is Consul Enterprise
        self.partition = ""
        self.gossips_everywhere = True  # as a server does
        self._by_port = {}

    @property
    def url(self):
        return self.nodes[0].url

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._runner = web.ServerRunner(web.Server(self._answer, loop=self._loop), shutdown_timeout=0.01)
        self._loop.run_until_complete(self._runner.setup())
        for node in self.nodes:
            listener = socket.create_server(("127.0.0.1", 0))
            port = listener.getsockname()[1]
            node.url, self._by_port[port] = f"{'https' if self._tls else 'http'}://127.0.0.1:{port}", node
            self._loop.run_until_complete(web.SockSite(self._runner, listener, ssl_context=self._tls).start())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.hangs = False
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _answer(self, request):
        node, path = self._by_port[request.transport.get_extra_info("sockname")[1]], request.path.removeprefix("/v1/")
        self.requests.append((node.name, request.method, path))
        while node.hangs:  # noqa: ASYNC110, as another thread sets it
            await asyncio.sleep(0.02)
        if node.interfere and isinstance(answer := node.interfere(path), web.Response):
            return answer
        if request.headers.get("X-Consul-Token") != TOKEN:
            return web.Response(status=403, text="ACL not found")
        if path == "internal/acl/authorize":
            asked = await request.json()
            return web.json_response([{"Allow": self.may_read(each["Resource"], each["Segment"])} for each in asked])
        if path == "namespaces":
            listed = [{"Name": name} for name in self.namespaces or ()]
            return web.json_response(listed) if listed else web.Response(status=404)
        namespace = request.query.get("ns", "default")
        if path.startswith("agent/"):
            segments = self.gossips_everywhere and request.query.get("segment") == "_all"
            return web.json_response(self._local(node, path.removeprefix("agent/"), namespace, segments))
        if not self.has_leader:
            return web.Response(status=500, text="No cluster leader")
        return web.json_response(self._catalog(path, namespace, request.query.get("partition", "")))

    def _local(self, node, what, namespace, all_segments):
        if what == "self":
            config = {"NodeName": node.name, "NodeID": f"id-{node.name}", "Datacenter": "dc1"}
            counts = {"services": str(len(node.held)), "checks": str(len(node.held_checks))}
            return {
                "Config": {**config, "Version": self.version, "Partition": self.partition},
                "Stats": {"agent": counts},
            }
        if what == "members":
            tags = {"ap": self.partition, "build": self.version}
            return [
                {
                    "Name": each.name,
                    "Addr": "127.0.0.1",
                    "Status": each.status,
                    "Tags": {**tags, "segment": each.segment},
                }
                for each in self._visible_nodes()
                if each.status and (all_segments or each.segment == node.segment)
            ]
        if what == "services":
            held = self._within(namespace, node.held)
            return {each["ID"]: each for each in held if self.may_read("service", each["Service"])}
        return {each["CheckID"]: each for each in self._checks(node, node.held_checks, namespace)}

    def _catalog(self, path, namespace, partition):
        nodes = self._visible_nodes() if partition == self.partition else []
        if path == "catalog/nodes":
            return [each.entry for each in nodes]
        if path == "catalog/services":
            return {"consul": []} if self.may_read("service", "consul") and not partition else {}
        if path == "health/state/critical":
            checks = [each for node in nodes for each in self._checks(node, node.listed_checks, namespace)]
            return [each for each in checks if each["Status"] == "critical"]
        node = next((each for each in nodes if each.name == path.split("/", 2)[2]), None)
        if path.startswith("health/"):
            return self._checks(node, node.listed_checks, namespace) if node else []
        # Consul filters these by ID, and the agent's own by name.
        listed = self._within(namespace, node.listed if node else [])
        services = {each["ID"]: each for each in listed if self.may_read("service", each["ID"])}
        return node and {"Node": node.entry, "Services": services}

    def _visible_nodes(self):
        return [each for each in self.nodes if self.may_read("node", each.name)]

    def _within(self, namespace, entries):
        if self.namespaces is None:
            return entries
        named = [{"Namespace": "default", **each} for each in entries]
        return [each for each in named if namespace in ("*", each["Namespace"])]

    def _checks(self, node, checks, namespace):
        visible = [each for each in checks if "ServiceID" not in each or self.may_read("service", each["ServiceName"])]
        return [{"Node": node.name, **each} for each in self._within(namespace, visible)]
