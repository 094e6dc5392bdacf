"""/agent/: the agents' protocol. It gathers each app's part of a heartbeat or poll into one message."""

import ipaddress
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from apps.agents import enrolment, pinning
from apps.agents.enrolment import TurnedAway
from apps.agents.heartbeats import Heard, Heartbeats
from apps.agents.live import LiveAgents
from apps.agents.models import Agent
from apps.core.asgi import RETRY_SOON, FileReply, Refused, Reply, Request
from apps.core.extensions import app_hooks
from apps.core.limits import Busy, OverLimit
from apps.core.live import ChangeFeed, DatabaseThreads, read_database, write_database
from apps.core.write_queue import WriteQueue
from apps.environments.live import LiveConfig
from apps.environments.runs import catalogs, renders
from apps.environments.runs import reports as run_reports
from apps.environments.secrets import masking
from apps.hypervisors import reports
from apps.hypervisors.live import IMAGE_PREFIX, LiveGuests
from apps.services import sync
from apps.services.live import LiveCatalog
from project.gateway.limits import Limits
from trimtab_agent.shared import guests, runs, wire

M = TypeVar("M", bound=msgspec.Struct)
SMALL_MESSAGE_BYTES = 16 * 1024
FILE_PREFIX = wire.PREFIX + "file/"
# A run is a process of its own, so its calls need no session.
SESSIONLESS = tuple(wire.PREFIX + call for call in ("hello", "assignment", "catalog", "render", "file/", "run"))


class AgentApi:
    def __init__(self, feed: ChangeFeed, heartbeats: Heartbeats, catalog: LiveCatalog, limits: Limits) -> None:
        self._feed = feed
        self._limits = limits
        self._agents = LiveAgents(feed, limits.bad_credentials)
        self._heartbeats = heartbeats
        self._catalog = catalog
        self._guests = LiveGuests(feed)
        self._config = LiveConfig(feed)
        self._syncs = WriteQueue()
        self._assigner = DatabaseThreads(1)  # apart, so that a crowd of runs holds up no registration
        self._compilers = DatabaseThreads(2)  # apart, so that slow templates hold up no report
        self._recorder = DatabaseThreads(1)  # for what can wait, so that a backlog of it holds up no registration
        self._open_calls: dict[tuple[str, str], Callable[[Request], Awaitable[Reply]]] = {
            ("GET", wire.PREFIX + "ca"): self._ca,
            ("POST", wire.PREFIX + "enrol"): self._enrol,
        }
        self._handlers: dict[str, Callable[[Request, Agent], Awaitable[msgspec.Struct]]] = {
            wire.PREFIX + "hello": self._hello,
            wire.PREFIX + "goodbye": self._goodbye,
            wire.PREFIX + "heartbeat": self._heartbeat,
            wire.PREFIX + "sync": self._sync,
            wire.PREFIX + "poll": self._poll,
            wire.PREFIX + "config": self._config_state,
            wire.PREFIX + "assignment": self._assignment,
            wire.PREFIX + "catalog": self._compiled,
            wire.PREFIX + "render": self._render,
            wire.PREFIX + "run": self._run,
            wire.PREFIX + "hypervisor": self._hypervisor,
            wire.PREFIX + "console": self._console,
        }
        for hooks in app_hooks():
            for name, (kind, answer) in hooks.agent_calls.items():
                self._handlers[wire.PREFIX + name] = partial(self._app_call, kind, answer)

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
        path = request.path
        if open_call := self._open_calls.get((request.method, path)):
            return await open_call(request)
        is_download = request.method == "GET" and path.startswith((IMAGE_PREFIX, FILE_PREFIX))
        if not is_download and (path not in self._handlers or request.method != "POST"):
            problem = f"This server speaks agent protocol {wire.PROTOCOL}, which has no such call. Upgrade the server."
            raise TurnedAway("no-such-call", problem, 404)
        agent = await self._agents.authenticate(request, in_session=not path.startswith(SESSIONLESS))
        self._limits.agent_requests.count(agent.pk)
        with self._limits.agent_calls.held_by(agent.pk):
            if is_download:
                return await (self._guests.image if path.startswith(IMAGE_PREFIX) else self._file)(request, agent)
            return Reply.json(await self._handlers[path](request, agent))

    async def _ca(self, _request: Request) -> Reply:
        if not pinning.ca_pem():
            raise TurnedAway("no-ca", "This server has no CA of its own.", 404)
        return Reply(200, pinning.ca_pem(), {"Content-Type": "application/x-pem-file"})

    async def _enrol(self, request: Request) -> Reply:
        enrol = await _read(request, wire.Enrol)
        if not await read_database(lambda: enrolment.has_credentials(enrol), self._limits.write_patience):
            self._limits.bad_credentials.count(request.client)
        return Reply.json(await self._write(lambda: enrolment.enrol(enrol, _address(enrol.address, request))))

    async def _hello(self, request: Request, agent: Agent) -> wire.Welcome:
        hello = await _read(request, wire.Hello)
        return await self._write(lambda: enrolment.open_session(agent.pk, hello, _address(hello.address, request)))

    async def _goodbye(self, request: Request, agent: Agent) -> wire.Message:
        await self._write(lambda: enrolment.close_session(agent))
        return wire.Message()

    async def _heartbeat(self, request: Request, agent: Agent) -> wire.HeartbeatReply:
        theirs = (await _read(request, wire.Heartbeat)).digests
        ours = {"services": await self._catalog.digest(agent.host_id)}
        out_of_step = tuple(feature for feature, digest in theirs.items() if ours.get(feature, digest) != digest)
        self._heartbeats.note(agent.pk, Heard.OUT_OF_STEP if out_of_step else Heard.IN_STEP)
        self._heartbeats.require_storing()
        return self._heartbeats.reply(out_of_step, is_direct="x-forwarded-for" not in request.headers)

    async def _sync(self, request: Request, agent: Agent) -> wire.SyncReply:
        message = await _read(request, wire.Sync, wire.MAX_MESSAGE_BYTES)
        is_large = self._heartbeats.is_fleet_large()
        patience = self._limits.large_fleet_sync_patience if is_large else self._limits.write_patience
        try:
            reply = await self._syncs(
                lambda: sync.take_in(agent, masking.masked_sync(agent.host_id, message)), patience
            )
        except Busy:
            self._heartbeats.note(agent.pk, Heard.KEPT_WAITING)
            raise
        await self._feed.catch_up()
        self._heartbeats.note(agent.pk, Heard.IN_STEP)
        return reply

    async def _config_state(self, request: Request, agent: Agent) -> wire.Message:
        state = await _read(request, runs.ConfigState, wire.MAX_MESSAGE_BYTES)
        await self._write(lambda: run_reports.take_state(agent, state))
        return wire.Message()

    async def _assignment(self, request: Request, agent: Agent) -> runs.Assignment:
        ask = await _read(request, runs.AssignmentAsk)
        assignment = await self._assigner(lambda: catalogs.assign(agent, ask), self._limits.assignment_patience)
        await self._feed.catch_up()
        return assignment

    async def _compiled(self, request: Request, agent: Agent) -> runs.CatalogAnswer:
        ask = await _read(request, runs.CatalogAsk, 2 * runs.MOST_FACT_BYTES)
        return await self._compilers(lambda: catalogs.catalog(agent, ask), self._limits.run_patience)

    async def _render(self, request: Request, agent: Agent) -> runs.RenderAnswer:
        ask = await _read(request, runs.RenderAsk, 2 * runs.MOST_FACT_BYTES)
        return await self._compilers(lambda: renders.render(agent, ask), self._limits.run_patience)

    async def _file(self, request: Request, agent: Agent) -> Reply:
        content = await read_database(lambda: catalogs.file(agent, request.path.removeprefix(FILE_PREFIX)))
        return Reply(200, content, {"Content-Type": "application/octet-stream"})

    async def _run(self, request: Request, agent: Agent) -> wire.Message:
        report = await _read(request, runs.RunReport, wire.MAX_MESSAGE_BYTES)
        await self._recorder(lambda: run_reports.take_run(agent, report), self._limits.run_patience)
        await self._feed.catch_up()
        return wire.Message()

    async def _hypervisor(self, request: Request, agent: Agent) -> guests.HypervisorReply:
        report = await _read(request, guests.HypervisorReport, wire.MAX_MESSAGE_BYTES)
        return await self._write(lambda: reports.take_in(agent, report))

    async def _console(self, request: Request, agent: Agent) -> wire.Message:
        log = await _read(request, guests.ConsoleLog, wire.MAX_MESSAGE_BYTES)
        await self._recorder(lambda: reports.take_console(agent, log), self._limits.run_patience)
        return wire.Message()

    async def _app_call(self, kind: type[M], answer: Callable[[Agent, M], Any], request: Request, agent: Agent) -> Any:
        message = await _read(request, kind, wire.MAX_MESSAGE_BYTES)
        return await self._recorder(lambda: answer(agent, message), self._limits.write_patience)

    async def _poll(self, request: Request, agent: Agent) -> wire.PollReply:
        poll = await _read(request, wire.Poll, wire.MAX_MESSAGE_BYTES)
        deadline = time.monotonic() + poll.wait
        topics = [agent.topic, *self._catalog.poll_topics(agent.host_id, poll), *self._guests.poll_topics(agent, poll)]
        topics += self._config.poll_topics(agent, poll)
        if not poll.wait:
            await self._feed.catch_up()  # the agent has a caller who needs the present truth
        while True:
            index = self._feed.index
            agent = await self._agents.authenticate(request)  # it may have been revoked while it waited
            news: dict[str, Any] = await self._catalog.poll_news(agent.host_id, poll)
            news |= await self._guests.poll_news(agent, poll)
            news |= await self._config.poll_news(agent, poll)
            left = deadline - time.monotonic()
            if news or left <= 0 or self._feed.closing or request.hung_up.done():
                return wire.PollReply(index, **news)
            if not self._feed.has_moved(topics, index):  # while we looked, which may have missed it
                with self._limits.polls.held_by(agent.pk):
                    await self._feed.wait(topics, left, request.hung_up)

    async def _write(self, change: Callable[[], Any]) -> Any:
        """What the agent is told is done can be read back at once."""
        result = await write_database(change, self._limits.write_patience)
        await self._feed.catch_up()
        return result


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
