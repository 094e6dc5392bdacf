"""Routes each request, and runs the web process's background loops."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from django.db import Error as DatabaseError

from apps.access import usage
from apps.access.live import LiveTokens
from apps.agents.consul_sections import Serving
from apps.agents.heartbeats import Heartbeats
from apps.agents.sections import Writers
from apps.core import storage
from apps.core.asgi import RETRY_SOON, FileReply, Receive, Refused, Reply, Request, Scope, Send
from apps.core.extensions import app_hooks
from apps.core.limits import Busy, OverLimit
from apps.core.live import FOLLOW_SECONDS, ChangeFeed, write_database
from apps.environments.service_lists.live import REST_SECONDS, ListWatch
from apps.services.live import LiveCatalog
from project.gateway.agent_api import AgentApi
from project.gateway.chores import Chore, running
from project.gateway.consul_api import ConsulApi
from project.gateway.django_pools import DjangoPools
from project.gateway.limits import Limits
from project.gateway.lingering import Lingering
from project.gateway.lookout import Lookout
from project.gateway.shared_index import SharedIndex
from trimtab_agent.shared import wire

log = logging.getLogger(__name__)
TOKEN_USE_SECONDS = 2.0
WRITE_LOCK_SECONDS = 3.0


class Gateway:
    def __init__(self, django: Any, limits: Limits | None = None, shared_index: SharedIndex | None = None) -> None:
        self.feed = ChangeFeed()
        self.limits = limits or Limits()
        # These two are for whoever serves this to fill in.
        self.chores: list[Chore] = []
        self.while_serving: Callable[[], contextlib.AbstractAsyncContextManager[None]] = contextlib.nullcontext
        self._shared_index = shared_index or SharedIndex()
        self._following = Chore("read the change index", self.feed.catch_up, FOLLOW_SECONDS, is_duty=True)
        self._lookout = Lookout()
        self._heartbeats = Heartbeats(self._lookout.blind_seconds)
        tokens, blocking_reads = LiveTokens(self.feed), self.limits.blocking_reads
        catalog = LiveCatalog(self.feed, tokens, blocking_reads, self._lookout.blind_seconds)
        writers = Writers(self.feed, self.limits.patience)
        serving = Serving(self.feed, writers, tokens, blocking_reads, self._lookout.blind_seconds)
        sections = [section(serving) for hooks in app_hooks() for section in hooks.consul_sections]
        self._agent_api = AgentApi(self.feed, self._heartbeats, catalog, self.limits, writers, sections)
        self._consul_api = ConsulApi(catalog, self.limits.bad_credentials, self._agent_api.agents, sections)
        self._django = DjangoPools(django, self.limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        request = Request(scope, receive)
        if request.has_unread_body:
            send = Lingering(request, send, self.limits.body_seconds)
        try:
            if reply := await self._answer(request, scope, send):
                self._shared_index.raise_to(self.feed.index)
                await reply.send(send)
        finally:
            request.close()

    async def _answer(self, request: Request, scope: Scope, send: Send) -> Reply | FileReply | None:
        """None once Django has answered."""
        try:
            if "\0" in request.path or "%00" in request.raw_query:
                raise Refused(400, "The URL holds a NUL character.")
            if request.path.startswith("/agent/"):
                await self._keep_up()
                return _sending_elsewhere(await self._agent_api.answer(request))
            if request.path.startswith("/v1/") and not request.path.startswith("/v1/acl/"):
                await self._keep_up()
                return await self._consul_api.answer(request)
            await self._django.answer(request, scope, partial(self._send_djangos, request, send))
        except Refused as refusal:
            return _refusal(request, refusal.status, str(refusal))
        except (Busy, OverLimit) as refusal:
            return _refusal(request, 503 if isinstance(refusal, Busy) else 429, str(refusal), RETRY_SOON)
        except DatabaseError as error:
            log.error("Cannot answer %s: %s", request.path, error)
            return _sending_elsewhere(_refusal(request, 503, storage.explain(error), RETRY_SOON))
        return None

    async def _keep_up(self) -> None:
        """With the other web processes. One that is in trouble marks its answers as stale instead."""
        if self._shared_index.is_beyond(self.feed.index) and not storage.duties.trouble():
            await self._following.do()

    async def _send_djangos(self, request: Request, send: Send, message: Any) -> None:
        if message["type"] == "http.response.start":
            if request.method != "GET":  # once a change is answered, no read from memory may miss it
                await self._following.do()
                self._shared_index.raise_to(self.feed.index)
            message["headers"] += [(name.encode(), value.encode()) for name, value in self._lookout.headers().items()]
        await send(message)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        lists = ListWatch(self.feed, self._lookout.blind_seconds)
        chores = [
            Chore("store heartbeats", self._heartbeats.flush, self._heartbeats.flush_seconds, is_duty=True),
            Chore("take the write lock", self._heartbeats.try_write_lock, WRITE_LOCK_SECONDS, is_duty=True),
            self._following,
            Chore("read the pulses", self._lookout.look, self._heartbeats.flush_seconds),
            Chore("store tokens' last use", lambda: write_database(usage.flush), TOKEN_USE_SECONDS),
            Chore("keep templates' lists", lists.look, REST_SECONDS, until_needed=lists.wait),
            *self.chores,
        ]
        try:
            await self._following.do()
            await Chore("load the fleet", self._agent_api.load_fleet, 0).do()
            async with running(chores), self.feed.following(), self.while_serving():
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except Exception:  # or the server would carry on without the chores
            log.exception("The web process cannot run.")
            raise SystemExit(1) from None
        await send({"type": "lifespan.shutdown.complete"})


def _sending_elsewhere(reply: Reply | FileReply) -> Reply | FileReply:
    """When this web process is in trouble another may be well, and only a new connection can reach that."""
    if isinstance(reply, Reply) and reply.status == 503 and storage.duties.trouble():
        reply.headers = {**reply.headers, "Connection": "close"}
    return reply


def _refusal(request: Request, status: int, problem: str, headers: Mapping[str, str] | None = None) -> Reply:
    """In the shape that the route's callers read."""
    if request.path.startswith("/agent/"):
        return Reply.json(wire.Failure("", problem), status, headers)  # a code would put the fault on the message
    if request.path.startswith("/api/v1/"):
        return Reply.json({"detail": problem}, status, headers)
    return Reply.text(status, problem, headers)
