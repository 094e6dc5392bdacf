"""Routes each request, and runs the web process's background loops."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Hashable, Mapping
from typing import Any

from a2wsgi import WSGIMiddleware
from django.conf import settings
from django.db import Error as DatabaseError

from apps.access import usage
from apps.access.live import LiveTokens
from apps.agents.heartbeats import Heartbeats
from apps.core import storage
from apps.core.asgi import RETRY_SOON, FileReply, Receive, Reply, Request, Scope, Send
from apps.core.extensions import LargeBody, app_hooks
from apps.core.limits import OverLimit
from apps.core.live import FOLLOW_SECONDS, ChangeFeed, write_database
from apps.environments.service_lists.live import LOOK_SECONDS, ListWatch
from apps.services.live import LiveCatalog
from project.gateway.agent_api import AgentApi
from project.gateway.chores import Chore, running
from project.gateway.consul_api import ConsulApi
from project.gateway.garbage import Collector
from project.gateway.limits import Limits
from project.gateway.lookout import Lookout
from project.gateway.tuning import give_way, tune_interpreter
from project.gateway.wsgi import Wsgi
from trimtab_agent.shared import wire
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES

log = logging.getLogger(__name__)
DJANGO_THREADS = 4
STATIC_THREADS = 2  # anyone may ask for these files and read them slowly, so none is held whole in memory
UPLOAD_THREADS = 4  # in each pool for large bodies
TOKEN_USE_SECONDS = 2.0


class Gateway:
    def __init__(self, django: Any, limits: Limits | None = None) -> None:
        self.feed = ChangeFeed()
        self._following = Chore("read the change index", self.feed.catch_up, FOLLOW_SECONDS, is_duty=True)
        self._django = Wsgi(django, DJANGO_THREADS)
        self._static = Wsgi(django, STATIC_THREADS)
        self._large_bodies = [body for hooks in app_hooks() for body in hooks.large_bodies]
        pools = {body.pool for body in self._large_bodies}
        self._pools: dict[str, Any] = {pool: WSGIMiddleware(django, workers=UPLOAD_THREADS) for pool in pools}
        self._lookout = Lookout()
        self._heartbeats = Heartbeats(self._lookout.blind_seconds)
        self.limits = limits or Limits()
        catalog = LiveCatalog(self.feed, LiveTokens(self.feed), self.limits.blocking_reads, self._lookout.blind_seconds)
        self._agent_api = AgentApi(self.feed, self._heartbeats, catalog, self.limits)
        self.chores: list[Chore] = []  # more, from whoever serves this
        self.repeats = self._agent_api.repeats
        self._consul_api = ConsulApi(catalog, self.limits.bad_credentials)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        request = Request(scope, receive)
        try:
            reply = await self.answer(request)
        finally:
            request.close()
        if reply:
            await reply.send(send)
        elif large := self._large_body(request):
            await self._pools[large.pool](scope, _until_stalled(receive), send)
        else:
            with contextlib.closing(request):
                await self._pass_on_in_turn(request, scope, send)

    async def _pass_on_in_turn(self, request: Request, scope: Scope, send: Send) -> None:
        try:
            with self.limits.django_requests.held_by(caller := _caller(request)):
                if request.method == "GET" and request.path.startswith(settings.STATIC_URL):
                    await self._static.send_in_pieces(scope, send, caller, request.hung_up)
                else:
                    await self._pass_on_whole(request, scope, send, caller)
        except OverLimit as refusal:
            await _refusal(request, 429, str(refusal), RETRY_SOON).send(send)

    async def _pass_on_whole(self, request: Request, scope: Scope, send: Send, caller: Hashable) -> None:
        """Django gets a request only once its body is here, or four slow callers would hold all its threads."""
        try:
            async with asyncio.timeout(self.limits.body_seconds):
                body = await request.body(MAX_DOCUMENT_BYTES)
        except TimeoutError:
            problem = f"The body did not arrive within {self.limits.body_seconds:g} s."
            await _refusal(request, 408, problem, {"Connection": "close"}).send(send)
            return

        if len(body) < int(request.headers.get("content-length", 0)):  # half a form must not be taken for a whole one
            await _refusal(request, 400, "The body is shorter than its Content-Length.").send(send)
            return
        answer = await self._django.answer(scope, body, caller, request.hung_up)
        if request.method != "GET":  # once a change is answered, no read from this process's memory may miss it
            await self._following.do()
        answer.add_headers(self._lookout.headers())
        await answer.send(send)

    async def answer(self, request: Request) -> Reply | FileReply | None:
        """None leaves the request to Django."""
        try:
            return await self._route(request)
        except DatabaseError as error:
            log.error("Cannot answer %s: %s", request.path, error)
            return _refusal(request, 503, storage.explain(error), RETRY_SOON)

    async def _route(self, request: Request) -> Reply | FileReply | None:
        if "\0" in request.path or "%00" in request.raw_query:
            return _refusal(request, 400, "The URL holds a NUL character.")
        if request.path.startswith("/agent/"):
            return await self._agent_api.answer(request)
        if request.path.startswith("/v1/") and not request.path.startswith("/v1/acl/"):
            return await self._consul_api.answer(request)
        if "transfer-encoding" in request.headers:  # WSGI would pass such a body on as empty
            return _refusal(request, 411, "Send the body with a Content-Length.")
        limit = large.limit if (large := self._large_body(request)) else MAX_DOCUMENT_BYTES
        if limit and int(request.headers.get("content-length", 0)) > limit:
            return _refusal(request, 413, f"The body is larger than the limit of {limit // 1024} KiB.")
        return None

    def _large_body(self, request: Request) -> LargeBody | None:
        route = f"{request.method} {request.path}"
        return next((body for body in self._large_bodies if re.fullmatch(body.route, route)), None)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        tune_interpreter()
        await self.feed.catch_up()
        heartbeats, syncs = self._heartbeats, self._agent_api.syncs
        chores = [
            Chore("store heartbeats", heartbeats.flush, heartbeats.flush_seconds, is_duty=True),
            self._following,
            Chore("read the pulses", self._lookout.look, heartbeats.flush_seconds),
            Chore("store tokens' last use", lambda: write_database(usage.flush), TOKEN_USE_SECONDS),
            *self.chores,
        ]
        endless = [
            Chore("keep templates' lists", ListWatch(self.feed, self._lookout.blind_seconds).look, LOOK_SECONDS),
            Chore("give way to threads", lambda: give_way(heartbeats.is_fleet_large, syncs.has_backlog), 1),
            Chore("collect garbage", Collector().run, 1),
        ]
        async with running(chores, endless):
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})


def _caller(request: Request) -> tuple[str, ...]:
    """As it claims to be. That tells a runaway script from its neighbours, and stops no attacker."""
    return request.client, *(request.headers.get(name, "") for name in ("authorization", "x-consul-token", "cookie"))


def _refusal(request: Request, status: int, problem: str, headers: Mapping[str, str] | None = None) -> Reply:
    """In the shape that the route's callers read."""
    if request.path.startswith("/agent/"):
        return Reply.json(wire.Failure("", problem), status, headers)  # a code would put the fault on the message
    if request.path.startswith("/api/v1/"):
        return Reply.json({"detail": problem}, status, headers)
    return Reply.text(status, problem, headers)


def _until_stalled(receive: Receive) -> Receive:
    """A caller that has stopped sending counts as gone."""

    async def receive_in_time() -> Any:
        try:
            async with asyncio.timeout(settings.UPLOAD_STALL_SECONDS):
                return await receive()
        except TimeoutError:
            return {"type": "http.disconnect"}

    return receive_in_time
