"""A light agent. Its link, session, heartbeats, poll and back-off are the real agent's own code.

What would need a disk or a process is stood in for: the registry, the copy of the catalog, and a run.
"""

import asyncio
import random
import ssl
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import msgspec

from benchmarks.fleet import plan
from benchmarks.fleet.client import Client
from trimtab_agent.config import client as run_client
from trimtab_agent.config.outbox import SECONDS_TO_SEND
from trimtab_agent.runtime.errors import NobodyListens, Unreachable
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.runtime.link import TIMEOUT, Link
from trimtab_agent.runtime.poller import Poller
from trimtab_agent.runtime.presence import Joining, Presence
from trimtab_agent.runtime.waiting import Backoff
from trimtab_agent.services.sync import EXTRA_SECONDS_PER_SERVICE
from trimtab_agent.shared import runs, wire
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.services import ServiceReport, host_digest, service_digest

R = TypeVar("R")


@dataclass
class Tally:
    answered: Counter[str] = field(default_factory=Counter)  # by call
    failed: Counter[str] = field(default_factory=Counter)  # by call and reason
    bytes_received: int = 0


@dataclass(frozen=True)
class Surroundings:
    port: int
    tls: ssl.SSLContext
    folder: DataFolder
    tally: Tally


class _Version(msgspec.Struct):
    version: str
    index: int


class _PollReply(msgspec.Struct):
    """`wire.PollReply`, with all but the versions left unread."""

    service_orders_version: int = -1
    config_orders_version: int = -1
    tokens: dict[str, wire.TokenUpdate] = {}
    topics: dict[str, _Version] = {}


class _Link(Link):
    def __init__(self, identity: Identity, number: int, around: Surroundings) -> None:
        super().__init__("server", identity, cast(Any, None))
        # From one address, the kernel would search ever longer for a free port.
        self.client = Client(around.port, around.tls, source=f"127.1.{number // 250}.{number % 250 + 1}")
        self.in_step_at = self.polled_at = 0.0
        self._tally = around.tally

    async def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: float = TIMEOUT,
        verify: bool = True,
    ) -> tuple[int, Mapping[str, str], bytes]:
        call = path.removeprefix(wire.PREFIX)
        try:
            status, answer = await self.client.request(method, path, headers or {}, body or b"", timeout)
        except OSError as error:
            self._tally.failed[f"{call} {type(error).__name__}"] += 1
            kind = NobodyListens if isinstance(error, ConnectionRefusedError) else Unreachable
            raise kind(type(error).__name__) from None
        self._tally.bytes_received += len(answer)
        if status == 200:
            self._tally.answered[call] += 1
        else:
            self._tally.failed[f"{call} {status}"] += 1
        return status, {}, answer

    def decode(self, status: int, body: bytes, kind: type[R]) -> R:
        if kind is wire.PollReply:
            self.polled_at = time.monotonic()
            return cast(R, super().decode(status, body, _PollReply))
        answer = super().decode(status, body, kind)
        if isinstance(answer, wire.HeartbeatReply) and not answer.out_of_step:
            self.in_step_at = time.monotonic()
        return answer


class Services:
    """Sends as `Syncer` and `Ledger` do: the difference, one message at a time, and all of it after any doubt."""

    def __init__(self, link: Link, reports: list[ServiceReport]) -> None:
        self.held = {report.service.id: report for report in reports}
        self.confirmed = asyncio.Event()  # set while the server has it all
        self._link = link
        self.confirmed.set()
        self._known: dict[str, ServiceReport] | None = dict(self.held)
        self._applications: list[wire.Admission] = []
        self._seq = link.identity.run << 32
        self._due = asyncio.Event()
        self._digest = ""

    def put(self, report: ServiceReport) -> None:
        self.held[report.service.id] = report
        self._changed()

    def remove(self, service_id: str) -> None:
        del self.held[service_id]
        self._changed()

    def register(self, report: ServiceReport) -> None:
        """As through the agent's API: it is held only once the server has committed it."""
        self._applications.append(wire.Admission(report))
        self._changed()

    def digest(self) -> str:
        self._digest = self._digest or host_digest(map(service_digest, self.held.values()), (), ())
        return self._digest

    def report_all(self) -> None:
        self._known = None
        self._changed()

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._exchange()
                backoff.reset()
            except Unreachable as error:
                self._known = None
                self._due.clear()
                await self._link.wait_to_resend(self._due, backoff.next(), error)
                self._due.set()

    def _changed(self) -> None:
        self._digest = ""
        self.confirmed.clear()
        self._due.set()

    async def _exchange(self) -> None:
        known, sent, admissions = self._known, dict(self.held), tuple(self._applications)
        self._seq, self._known, self._applications = self._seq + 1, sent, []
        services = tuple(each for key, each in sent.items() if not known or known.get(key) != each)
        removed = tuple((known or {}).keys() - sent.keys())
        message = wire.Sync(self._seq, known is None, services, removed, admissions)
        timeout = TIMEOUT + EXTRA_SECONDS_PER_SERVICE * (len(services) + len(removed))
        reply = await self._link.send("sync", message, wire.SyncReply, timeout)
        for report in (admission.report for admission in admissions):
            if report.service.id not in reply.refusals:
                self.held[report.service.id] = sent[report.service.id] = report
                self._digest = ""
        if not self._due.is_set():
            self.confirmed.set()


class Copy:
    """The versions of what the agent follows, which is all that the server can tell of its copy."""

    def __init__(self, proof: str, names: list[str]) -> None:
        self.topics = dict.fromkeys(map(service_topic, names), "")
        self.arrivals: dict[str, tuple[int, float]] = {}  # of each topic: its index, and when that came
        self._tokens = {proof: -1}
        self._orders = {"service_orders": -1, "config_orders": -1}

    def following(self) -> dict[str, Any]:
        return {"tokens": self._tokens, "topics": self.topics, **self._orders}

    def receive(self, reply: wire.PollReply) -> None:
        for name in self._orders:
            if (version := getattr(reply, f"{name}_version")) >= 0:
                self._orders[name] = version
        self._tokens |= {proof: update.version for proof, update in reply.tokens.items()}
        for topic, update in reply.topics.items():
            self.topics[topic], self.arrivals[topic] = update.version, (update.index, time.monotonic())


class Agent:
    def __init__(self, number: int, fleet: plan.Plan, around: Surroundings) -> None:
        self.number, self.name = number, plan.host_name(number)
        self._fleet, self._around = fleet, around
        self._identity = Identity(plan.agent_id(number), plan.agent_secret(number), self.name, run=1)
        self.link = _Link(self._identity, number, around)
        self.link.session, self.link.welcome = plan.session(number), wire.Welcome(self.name, plan.ENVIRONMENT, 10)
        reports = fleet.services_of(number)
        self.services = Services(self.link, reports)
        self.copy = Copy(reports[0].token, fleet.watched_by(number))
        self.poller = Poller(self.link)

    def is_in_sync_since(self, moment: float) -> bool:
        """Since then the server has agreed with its digest and answered its poll, and nothing is left to send."""
        heard = min(self.link.in_step_at, self.link.polled_at) > moment
        return heard and self.poller.current and self.services.confirmed.is_set()

    async def live(self) -> None:
        joining = Joining(self.name, plan.address(self.number), "")
        presence = Presence(self.link, self._around.folder, joining, {"services": self.services})
        await asyncio.gather(presence.run(), self.services.run(), self.poller.run([self.copy]))

    async def make_run(self) -> None:
        """Tried again until it is reported. Like a run's process, it has connections of its own."""
        backoff, link = Backoff(), _Link(self._identity, self.number, self._around)
        while True:
            await self.link.up.wait()
            try:
                return await self._run_over(link)
            except Unreachable:
                await asyncio.sleep(1 + backoff.next())
            finally:
                link.client.hang_up()

    async def _run_over(self, link: _Link) -> None:
        started = time.time()
        given = await link.exchange("assignment", runs.AssignmentAsk(), runs.Assignment, run_client.TIMEOUT)
        ask = runs.CatalogAsk(given.environment, given.rollout, plan.facts(self.number))
        answer = await link.exchange("catalog", ask, runs.CatalogAnswer, run_client.SECONDS_TO_COMPILE)
        if not answer.resources:
            raise RuntimeError(f"{self.name} was given no catalog: {answer}")
        link.client.hang_up()
        changed = runs.Event("file", "/etc/motd", "content", runs.CHANGED, runs.INTENTIONAL, "old", "new")
        events = (changed,) if random.random() < 0.1 else ()
        report = runs.RunReport(
            id=uuid.uuid4(),
            started=started,
            finished=time.time(),
            trigger="interval",
            counts=runs.count(events),
            environment=given.environment,
            rollout=given.rollout,
            order=given.orders.run,
            resources=len(answer.resources),
            events=events,
        )
        await link.exchange("run", report, wire.Message, SECONDS_TO_SEND)
