"""A stand-in for Keystone, Nova and Placement: one thread, one loopback port, any size, and a clock that tests move.

It answers as tests/system/test_check_openstack.py finds the real ones to.
"""

import asyncio
import secrets
import socket
import threading
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import islice

from aiohttp import web

CREDENTIAL_ID, SECRET = "stand-in-credential", "stand-in-5ecret"
RESOURCES = {"VCPU": 1, "MEMORY_MB": 2048}
EXHAUSTED = "Exceeded maximum number of retries. Exhausted all hosts available for retrying build failures."


@dataclass(slots=True)
class Guest:
    id: str
    number: int
    name: str
    image: str
    project: str
    tried: tuple  # the host of each attempt
    status: str
    host: str | None
    created: datetime
    updated: datetime
    launched: bool
    fault: str = ""
    task: str | None = None
    deleted_at: datetime | None = None
    node: str | None = None  # if it is not named as its host is


def provider_id(host):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, host))


class StandInCloud:
    """Use it in a `with`. `hosts` is a number (h00, h01...) or a list of names. `servers` boot on them in turn."""

    def __init__(self, hosts=12, servers=0, tls=None):
        self.hosts = [f"h{number:02}" for number in range(hosts)] if isinstance(hosts, int) else list(hosts)
        self.down, self.disabled, self.in_down_cell = set(), set(), set()
        self.more_nodes = {}  # {node: host}, as with Ironic; `allocations` and `leak` take a node for a host
        self.guests = {}  # by ID, oldest first
        self.allocations = defaultdict(dict)  # {host: {consumer: when it was written}}
        self.migrations = []
        self.microversion = (2, 100)
        self.regions = ["RegionOne"]
        self.page_size = 1000
        self.tick = timedelta(microseconds=1)  # between a build's attempts
        self.next_links_to = None  # another base URL
        self.is_admin = True  # else a reader whom policy lets list everything
        self.access_rules = []  # as the token shows them; they are not enforced
        self.interfere = None  # given each request; it may change things, or return an answer, a status or "hang"
        self.calls = Counter()  # by method and route
        self.tokens = set()  # clear it, and they have expired
        self._hosts = {provider_id(host): host for host in self.hosts}
        self._tls, self._count, self._ahead = tls, 0, timedelta(minutes=-servers)
        for number in range(servers):
            self.boot(self.hosts[number % len(self.hosts)])
            self.wait(minutes=1)
        self._ahead = timedelta()

    # What happens in the cloud

    def now(self):
        return datetime.now(UTC) + self._ahead

    def wait(self, **duration):
        self._ahead += timedelta(**duration)

    def boot(self, *hosts, image="good", project="alpha", status="ACTIVE", name="server", fault=EXHAUSTED):
        """Tries each host in turn. `status` says how the last attempt went: ACTIVE, ERROR, or BUILD if it goes on."""
        self._count += 1
        key, now = str(uuid.UUID(int=self._count)), self.now()
        host = hosts[-1] if hosts and status != "ERROR" else None
        fault = fault if status == "ERROR" else ""
        self.guests[key] = Guest(
            key, self._count, name, image, project, hosts, status, host, now, now, status == "ACTIVE", fault
        )
        if host:
            self.allocations[host][key] = now
        return key

    def incident(self, image="bad", project="alpha"):
        """Three boots that fail on three hosts each. Returns those hosts."""
        for first in (0, 3, 6):
            self.boot(*self.hosts[first : first + 3], image=image, project=project, status="ERROR")
        return set(self.hosts[:9])

    def change(self, key, **fields):
        for name, value in {"updated": self.now(), **fields}.items():
            setattr(self.guests[key], name, value)

    def delete(self, key):
        self.change(key, status="DELETED", task=None, fault="", deleted_at=self.now())
        self.drop(key)

    def archive(self):
        self.guests = {key: guest for key, guest in self.guests.items() if not guest.deleted_at}

    def leak(self, host, consumer=None):
        consumer = consumer or str(uuid.uuid4())
        self.allocations[host][consumer] = self.now()
        return consumer

    def drop(self, consumer):
        for held in self.allocations.values():
            held.pop(consumer, None)

    def migrate(self, key, destination, status="finished", kind="migration"):
        """Returns the migration, which holds the source's allocation unless it is an evacuation."""
        source = self.guests[key].host
        migration = {"uuid": str(uuid.uuid4()), "instance_uuid": key, "status": status, "migration_type": kind}
        migration |= {"source_compute": source, "dest_compute": destination}
        self.migrations.append(migration)
        if kind != "evacuation":
            self.drop(key)
            self.leak(source, migration["uuid"])
        self.leak(destination, key)
        self.change(key, host=destination)
        return migration

    # How to reach it

    @property
    def auth_url(self):
        return f"{self.url}/identity/v3"

    @property
    def credential(self):
        """As clouds.yaml and Trimtab's API name the fields."""
        return {
            "auth_url": self.auth_url,
            "application_credential_id": CREDENTIAL_ID,
            "application_credential_secret": SECRET,
        }

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{listener.getsockname()[1]}"
        app = web.Application(middlewares=[self._guard])
        app.router.add_post("/identity/v3/auth/tokens", self._sign_in)
        for path, handler in {
            "/compute/v2.1/os-services": self._services,
            "/compute/v2.1/os-hypervisors/detail": self._hypervisors,
            "/compute/v2.1/os-migrations": self._migrations,
            "/compute/v2.1/servers": self._servers,
            "/compute/v2.1/servers/detail": self._servers,
            "/compute/v2.1/servers/{id}": self._server,
            "/compute/v2.1/servers/{id}/os-instance-actions": self._actions,
            "/compute/v2.1/servers/{id}/os-instance-actions/{request}": self._action,
            "/placement/resource_providers/{id}/allocations": self._of_provider,
            "/placement/allocations/{id}": self._of_consumer,
        }.items():
            app.router.add_get(path, handler)
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._await(self._runner.setup())
        self._await(web.SockSite(self._runner, listener, ssl_context=self._tls).start())
        return self

    def _await(self, coroutine):
        """In its own thread, since Playwright runs a loop in the test's."""
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def __exit__(self, *_):
        self._await(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    # The APIs

    @web.middleware
    async def _guard(self, request, handler):
        route = request.match_info.route.resource
        self.calls[request.method, route.canonical if route else request.path] += 1
        answer = self.interfere and self.interfere(request)
        if answer == "hang":
            await asyncio.Future()
        if answer is not None:
            return web.Response(status=answer) if isinstance(answer, int) else answer
        if request.method == "GET" and request.headers.get("X-Auth-Token") not in self.tokens:
            raise web.HTTPUnauthorized
        if tuple(map(int, request.headers.get("X-OpenStack-Nova-API-Version", "2.1").split("."))) > self.microversion:
            raise web.HTTPNotAcceptable
        response = await handler(request)
        response.headers["Date"] = format_datetime(self.now(), usegmt=True)
        return response

    async def _sign_in(self, request):
        given = (await request.json())["auth"]["identity"].get("application_credential")
        if given != {"id": CREDENTIAL_ID, "secret": SECRET}:
            raise web.HTTPUnauthorized
        self.tokens.add(token := secrets.token_hex())
        public = {"interface": "public"}
        catalog = [
            {
                "type": kind,
                "endpoints": [{"region_id": name, "url": self.url + path, **public} for name in self.regions],
            }
            for kind, path in (("compute", "/compute/v2.1"), ("placement", "/placement"))
        ]
        body = {"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}}
        if self.access_rules:
            body["token"]["application_credential"] = {"id": CREDENTIAL_ID, "access_rules": self.access_rules}
        return web.json_response(body, status=201, headers={"X-Subject-Token": token})

    async def _services(self, request):
        def service(host):
            if host in self.in_down_cell:
                return {"host": host, "status": "UNKNOWN"}
            return {
                "host": host,
                "zone": "nova",
                "status": "disabled" if host in self.disabled else "enabled",
                "state": "down" if host in self.down else "up",
                "updated_at": "2026-01-01T00:00:00.000000",
            }

        return web.json_response({"services": [service(host) for host in self.hosts]})

    def _page(self, request, name, rows, render):
        limit = min(self.page_size, int(request.query.get("limit", 1000)))
        body = {name: [render(row) for row in islice(rows, limit)]}
        if len(body[name]) == limit:
            body[f"{name}_links"] = [{"rel": "next", "href": f"{self.next_links_to or self.url}{request.path}"}]
        return web.json_response(body)

    async def _hypervisors(self, request):
        def render(host):
            self._hosts[provider_id(host)] = host
            names = {
                "id": provider_id(host),
                "hypervisor_hostname": host,
                "service": {"host": self.more_nodes.get(host, host)},
            }
            return {**names, "vcpus": 64, "memory_mb": 262144, "memory_mb_used": 2048 * len(self.allocations[host])}

        if self.in_down_cell:
            raise web.HTTPInternalServerError
        marker, nodes = request.query.get("marker"), [*self.hosts, *self.more_nodes]
        start = nodes.index(self._hosts[marker]) + 1 if marker else 0
        return self._page(request, "hypervisors", nodes[start:], render)

    async def _migrations(self, request):
        rows = [m for m in self.migrations if request.query["host"] in (m["source_compute"], m["dest_compute"])]
        if marker := request.query.get("marker"):
            rows = rows[[each["uuid"] for each in rows].index(marker) + 1 :]
        return self._page(request, "migrations", rows, dict)

    async def _servers(self, request):
        query, rows = request.query, list(reversed(self.guests.values()))
        for name, field in {"host": "host", "uuid": "id", "task_state": "task", "status": "status"}.items():
            if (wanted := query.get(name)) and (self.is_admin or name == "status"):
                rows = [guest for guest in rows if getattr(guest, field) == wanted]
        if "node" in query:
            rows = [guest for guest in rows if (guest.node or guest.host) == query["node"]]
        if "changes-since" in query:
            since = datetime.fromisoformat(query["changes-since"])
            rows = [guest for guest in rows if guest.updated >= since]
        else:
            rows = [guest for guest in rows if not guest.deleted_at]
        if marker := query.get("marker"):
            if marker not in self.guests:
                raise web.HTTPBadRequest
            rows = [guest for guest in rows if guest.number < self.guests[marker].number]
        shown = (guest for guest in rows if self.in_down_cell.isdisjoint(guest.tried))
        render = detail if request.path.endswith("detail") else lambda guest: {"id": guest.id, "name": guest.name}
        return self._page(request, "servers", shown, render)

    def _guest(self, request):
        guest = self.guests.get(request.match_info["id"])
        if not guest or not self.is_admin:
            raise web.HTTPNotFound
        if self.in_down_cell.intersection(guest.tried):
            raise web.HTTPInternalServerError
        return guest

    async def _server(self, request):
        if (guest := self._guest(request)).deleted_at:
            raise web.HTTPNotFound
        return web.json_response({"server": detail(guest)})

    async def _actions(self, request):
        guest = self._guest(request)
        actions = [_action(name, at) for name, at in (("delete", guest.deleted_at), ("create", guest.created)) if at]
        return web.json_response({"instanceActions": actions})

    async def _action(self, request):
        guest = self._guest(request)
        events = [
            {
                "event": "compute__do_build_and_run_instance",
                "host": host,
                "start_time": _naive(guest.created + self.tick * number),
                "finish_time": None,
            }
            for number, host in enumerate(guest.tried)
        ]
        if ended := len(events) - (guest.status == "BUILD") if events else 0:
            events[0]["finish_time"] = _naive(guest.created + self.tick * ended)
        return web.json_response({"instanceAction": {**_action("create", guest.created), "events": events[::-1]}})

    async def _of_provider(self, request):
        held = self.allocations[self._hosts[request.match_info["id"]]]
        return web.json_response({"allocations": {consumer: {"resources": RESOURCES} for consumer in held}})

    async def _of_consumer(self, request):
        consumer = request.match_info["id"]
        written = {host: held[consumer] for host, held in list(self.allocations.items()) if consumer in held}
        body = {"allocations": {provider_id(host): {"resources": RESOURCES} for host in written}, "project_id": "alpha"}
        modified = format_datetime(max(written.values(), default=self.now()), usegmt=True)
        return web.json_response(body, headers={"Last-Modified": modified})


def _naive(moment):
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}"


def _action(name, at):
    return {"action": name, "request_id": f"req-{name}", "start_time": _naive(at)}


def detail(guest):
    return {
        "id": guest.id,
        "name": guest.name,
        "status": guest.status,
        "tenant_id": guest.project,
        "image": guest.image and {"id": guest.image},
        "created": f"{guest.created:%Y-%m-%dT%H:%M:%SZ}",
        "updated": f"{guest.updated:%Y-%m-%dT%H:%M:%SZ}",
        "OS-EXT-STS:task_state": guest.task,
        "OS-EXT-SRV-ATTR:host": guest.host,
        "OS-EXT-SRV-ATTR:hypervisor_hostname": guest.node or guest.host,
        "OS-SRV-USG:launched_at": _naive(guest.created) if guest.launched else None,
        **({"fault": {"message": guest.fault}} if guest.fault else {}),
    }
