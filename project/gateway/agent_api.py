"""/agent/: the agents' protocol. It gathers each app's part of a heartbeat or poll into one message."""

import ipaddress
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from apps.agents import enrolment, pinning
from apps.agents.enrolment import TurnedAway
from apps.agents.heartbeats import Heard, Heartbeats
from apps.agents.live import LiveAgents
from apps.agents.models import Agent
from apps.agents.sections import SMALL_MESSAGE_BYTES, Call, Download, Section, Writers
from apps.core.asgi import RETRY_SOON, FileReply, Refused, Reply, Request
from apps.core.extensions import app_hooks
from apps.core.limits import Busy, OverLimit
from apps.core.live import ChangeFeed, read_database
from apps.core.write_queue import GroupWriter
from apps.environments.secrets import masking
from apps.services import sync
from apps.services.live import LiveCatalog
from project.gateway.limits import Limits
from trimtab_agent.shared import wire

M = TypeVar("M")


class Route(NamedTuple):
    answer: Callable[[Request, Agent], Awaitable[Reply | FileReply]]
    in_session: bool = True


class AgentApi:
    def __init__(
        self,
        feed: ChangeFeed,
        heartbeats: Heartbeats,
        catalog: LiveCatalog,
        limits: Limits,
        writers: Writers,
        others: Sequence[Section] = (),
    ) -> None:
        self._feed = feed
        self._limits = limits
        self.agents = LiveAgents(feed, limits.bad_credentials)
        self._heartbeats = heartbeats
        self._catalog = catalog
        self._syncs = GroupWriter(lambda sent: sync.take_in_all(masking.masked_syncs(sent)), sync.Sent.weight)
        self._writers = writers
        self._sections: list[Section] = [
            hooks.agent_section(feed, self._writers) for hooks in app_hooks() if hooks.agent_section
        ]
        self._sections += others
        self._open_calls: dict[tuple[str, str], Callable[[Request], Awaitable[Reply]]] = {
            ("GET", "ca"): self._ca,
            ("POST", "enrol"): self._enrol,
        }
        self._routes = {
            ("POST", "hello"): Route(self._hello, in_session=False),
            ("POST", "goodbye"): Route(self._goodbye),
            ("POST", "heartbeat"): Route(self._heartbeat),
            ("POST", "sync"): Route(self._sync),
            ("POST", "poll"): Route(self._poll),
        }
        for section in self._sections:
            for name, call in section.calls().items():
                self._routes["POST", name] = Route(partial(_call, call), call.in_session)
            for name, download in section.downloads().items():
                self._routes["GET", f"{name}/"] = Route(partial(_download, download), download.in_session)

    async def load_fleet(self) -> None:
        await self.agents.load_all()
        await self._catalog.load_all()

    async def answer(self, request: Request) -> Reply | FileReply:
        try:
            return await self._answer(request)
        except TurnedAway as refusal:
            return Reply.json(refusal.failure, refusal.status)
        except OverLimit as refusal:
            return Reply.json(wire.Failure(wire.OVER_LIMIT, str(refusal)), 429, RETRY_SOON)
        except Busy as refusal:
            return Reply.json(wire.Failure(wire.BUSY, str(refusal)), 503, RETRY_SOON)

    async def _answer(self, request: Request) -> Reply | FileReply:
        name, slash, _ = request.path.removeprefix(wire.PREFIX).partition("/")
        key = request.method, name + slash
        if open_call := self._open_calls.get(key):
            return await open_call(request)
        if (route := self._routes.get(key)) is None:
            problem = f"This server speaks agent protocol {wire.PROTOCOL}, which has no such call. Upgrade the server."
            raise TurnedAway("no-such-call", problem, 404)
        agent = await self.agents.authenticate(request, in_session=route.in_session)
        self._limits.agent_requests.count(agent.pk)
        with self._limits.agent_calls.held_by(agent.pk):
            return await route.answer(request, agent)

    async def _ca(self, _request: Request) -> Reply:
        if not pinning.ca_pem():
            raise TurnedAway("no-ca", "This server has no CA of its own.", 404)
        return Reply(200, pinning.ca_pem(), {"Content-Type": "application/x-pem-file"})

    async def _enrol(self, request: Request) -> Reply:
        enrol = await _read(request, wire.Enrol)
        if not await read_database(lambda: enrolment.has_credentials(enrol), self._limits.patience.write):
            self._limits.bad_credentials.count(request.client)
        address = _address(enrol.address, request)
        return Reply.json(await self._writers.write(lambda: enrolment.enrol(enrol, address)))

    async def _hello(self, request: Request, agent: Agent) -> Reply:
        hello = await _read(request, wire.Hello)
        address = _address(hello.address, request)
        return Reply.json(await self._writers.write(lambda: enrolment.open_session(agent.pk, hello, address)))

    async def _goodbye(self, request: Request, agent: Agent) -> Reply:
        await self._writers.write(lambda: enrolment.close_session(agent))
        return Reply.json(wire.Message())

    async def _heartbeat(self, request: Request, agent: Agent) -> Reply:
        theirs = (await _read(request, wire.Heartbeat)).digests
        ours = {"services": await self._catalog.digest(agent.host_id)}
        out_of_step = tuple(feature for feature, digest in theirs.items() if ours.get(feature, digest) != digest)
        self._heartbeats.note(agent.pk, Heard.OUT_OF_STEP if out_of_step else Heard.IN_STEP)
        self._heartbeats.require_storing()
        return Reply.json(self._heartbeats.reply(out_of_step, is_direct="x-forwarded-for" not in request.headers))

    async def _sync(self, request: Request, agent: Agent) -> Reply:
        message = await _read(request, wire.Sync, wire.MAX_MESSAGE_BYTES)
        is_large = self._heartbeats.is_fleet_large()
        patience = self._limits.patience.large_fleet_sync if is_large else self._limits.patience.write
        try:
            reply = await self._syncs(sync.Sent(agent, message), patience)
        except Busy:
            self._heartbeats.note(agent.pk, Heard.KEPT_WAITING)
            raise
        await self._feed.catch_up()
        self._heartbeats.note(agent.pk, Heard.IN_STEP)
        return Reply.json(reply)

    async def _poll(self, request: Request, agent: Agent) -> Reply:
        poll = await _read(request, wire.Poll, wire.MAX_MESSAGE_BYTES)
        deadline = time.monotonic() + poll.wait
        topics = [agent.topic, *self._catalog.poll_topics(agent.host_id, poll)]
        topics += [topic for section in self._sections for topic in section.poll_topics(agent, poll)]
        if not poll.wait:
            await self._feed.catch_up()  # the agent has a caller who needs the present truth
        while True:
            index = self._feed.index
            agent = await self.agents.authenticate(request)  # it may have been revoked while it waited
            news: dict[str, Any] = await self._catalog.poll_news(agent.host_id, poll)
            for section in self._sections:
                news |= await section.poll_news(agent, poll)
            left = deadline - time.monotonic()
            if news or left <= 0 or self._feed.closing or request.hung_up.done():
                return Reply.json(wire.PollReply(index, **news))
            if not self._feed.has_moved(topics, index):  # while we looked, which may have missed it
                with self._limits.polls.held_by(agent.pk):
                    await self._feed.wait(topics, left, request.hung_up)


async def _call(call: Call, request: Request, agent: Agent) -> Reply:
    answer = await call.answer(agent, await _read(request, call.kind, call.limit))
    return Reply.json(wire.Message() if answer is None else answer)


async def _download(download: Download, request: Request, agent: Agent) -> Reply | FileReply:
    return await download.answer(agent, request.path.removeprefix(wire.PREFIX).partition("/")[2], request)


async def _read(request: Request, kind: type[M], limit: int = SMALL_MESSAGE_BYTES) -> M:
    try:
        return msgspec.json.decode(await request.body(limit), type=kind)
    except Refused as error:
        if error.status != 413:
            raise
        raise TurnedAway("too-large", str(error), 413) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TurnedAway("bad-message", f"The server cannot read this {kind.__name__} message: {error}", 400) from None


def _address(advertised: str, request: Request) -> str:
    try:
        return str(ipaddress.ip_address(advertised or request.client))[:64]
    except ValueError:
        return ""
