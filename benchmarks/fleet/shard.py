"""A process's share of the fleet: it holds the agents, makes their changes, and does as the benchmark tells it."""

import asyncio
import gc
import itertools
import logging
import os
import random
import resource
import ssl
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import uvloop
from msgspec.structs import replace

from benchmarks.fleet import plan
from benchmarks.fleet.agent import Agent, Surroundings, Tally
from benchmarks.fleet.client import Client
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.services import ServiceReport, Status

T = TypeVar("T")
JOINS_A_SECOND = 100  # faster, and a slow machine would time its own handshakes out
NICENESS = 10  # real agents take none of the server's processor, but starved ones would time out
REFRESHED_AT_ONCE = 50
FAULT_SECONDS = 10.0  # a failed check or a zombie lasts this long, and its end is a change too
ZOMBIE_PATIENCE = 60.0
LOOK_SECONDS = 0.2
BURST_SECONDS, REST_SECONDS = 0.005, 0.02


@dataclass(frozen=True)
class Assignment:
    fleet: plan.Plan
    numbers: range
    port: int
    admin_secret: str
    folder: Path
    curve: str


@dataclass
class Seen:
    """Since the last time of asking."""

    counts: Counter[str]
    failures: Counter[str]
    zombie_seconds: list[float]


class Shard:
    def __init__(self, given: Assignment) -> None:
        self._given = given
        self._share = len(given.numbers) / given.fleet.agents
        self._random = random.Random(given.numbers.start)
        self._tally = Tally()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # to check would cost only the generator
        if given.curve:
            tls.set_ecdh_curve(given.curve)
        around = Surroundings(given.port, tls, DataFolder(given.folder), self._tally)
        self._agents = [Agent(number, given.fleet, around) for number in given.numbers]
        self._api = Client(given.port, around.tls)
        self._tasks = asyncio.TaskGroup()
        self._activity: list[asyncio.Task[None]] = []
        self._errands: set[asyncio.Task[None]] = set()
        self._cures: deque[tuple[float, Callable[[], None]]] = deque()
        self._serial = itertools.count(2)
        self._zombie_seconds: list[float] = []
        self._changes = 0

    async def obey(self, orders: Connection) -> None:
        """Each order names a method below. An agent that fails ends the process, and so the benchmark."""
        async with self._tasks:
            self._tasks.create_task(_work_in_bursts())
            while True:
                name, arguments = await asyncio.to_thread(orders.recv)
                orders.send(await getattr(self, name)(*arguments))

    async def join(self) -> None:
        """At a steady pace, so that their heartbeats are spread as a real fleet's are."""
        began = time.monotonic()
        for count, agent in enumerate(self._agents):
            if (early := began + count / (JOINS_A_SECOND * self._share) - time.monotonic()) > 0:
                await asyncio.sleep(early)
            self._tasks.create_task(agent.live())
        await self.wait_until_in_sync(0)
        gc.freeze()

    async def begin_activity(self) -> None:
        fleet, runners = self._given.fleet, itertools.cycle(self._agents)
        self._activity = [
            self._tasks.create_task(self._at_random(fleet.changes_a_second * self._share, self._change)),
            self._tasks.create_task(
                self._at_random(
                    len(self._agents) / fleet.seconds_between_runs, lambda: self._errand(next(runners).make_run())
                )
            ),
        ]

    async def end_activity(self) -> None:
        for task in self._activity:
            task.cancel()
        await asyncio.gather(*self._errands)
        await self.wait_until_in_sync(0)

    async def seen(self) -> Seen:
        tally = self._tally
        totals = {"changes": self._changes, "handshakes": Client.handshakes, "bytes": tally.bytes_received}
        seen = Seen(tally.answered + Counter(totals), tally.failed, self._zombie_seconds)
        tally.answered, tally.failed, self._zombie_seconds = Counter(), Counter(), []
        self._changes = Client.handshakes = tally.bytes_received = 0
        return seen

    async def change_a_tenth(self) -> None:
        for agent in self._agents[::10]:
            agent.services.put(self._next_version(agent))

    async def wait_until_in_sync(self, since: float) -> float:
        """Returns when the last agent was. One that has been may change again, as the fleet always does."""
        await _until_each(self._agents, lambda agent: agent.is_in_sync_since(since))
        return time.monotonic()

    async def watch_popular(self) -> None:
        """A few hosts run it, and all watch it."""
        for agent in self._agents:
            if agent.number < plan.POPULAR_INSTANCES:
                agent.services.register(plan.service(plan.POPULAR))
                await agent.services.confirmed.wait()
        for first in range(0, len(self._agents), REFRESHED_AT_ONCE):
            some = self._agents[first : first + REFRESHED_AT_ONCE]
            for agent in some:
                agent.copy.topics[service_topic(plan.POPULAR)] = ""
            await asyncio.gather(*(agent.poller.refresh() for agent in some))

    async def change_popular(self) -> None:
        for agent in self._agents[:1] if self._given.numbers.start == 0 else ():
            agent.services.put(self._retagged(agent.services.held[plan.POPULAR]))
            await agent.services.confirmed.wait()

    async def wait_for_copies(self, indexes: dict[str, int]) -> float:
        """Until every watcher of these topics holds those indexes. Returns when the last of them came."""
        pending = [(agent.copy, topic) for agent in self._agents for topic in agent.copy.topics if topic in indexes]
        await _until_each(pending, lambda pair: pair[0].arrivals[pair[1]][0] >= indexes[pair[1]])
        return max(copy.arrivals[topic][1] for copy, topic in pending)

    async def instances(self) -> set[tuple[str, str, tuple[str, ...], str]]:
        """What the catalog should list: host, service, tags and status."""
        return {
            (agent.name, report.service.id, report.service.tags, report.checks[0].status)
            for agent in self._agents
            for report in agent.services.held.values()
            if report.token
        }

    async def _at_random(self, per_second: float, act: Callable[[], None]) -> None:
        """On a schedule that a slow server does not slow."""
        due = time.monotonic()
        while True:
            due += self._random.expovariate(per_second)
            await asyncio.sleep(due - time.monotonic())
            act()

    def _errand(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.create_task(work)
        self._errands.add(task)
        task.add_done_callback(self._errands.discard)

    def _change(self) -> None:
        """Of 20 changes, 6 fail a check, 2 add a zombie, 8 end one of those, and 4 register a new version."""
        self._changes += 1
        if self._cures and self._cures[0][0] < time.monotonic():
            self._cures.popleft()[1]()
        else:
            (change,) = self._random.choices([self._fail_check, self._add_zombie, self._register], [6, 2, 4])
            change(self._random.choice(self._agents))

    def _fail_check(self, agent: Agent) -> None:
        service_id = self._one_of(agent).service.id

        def mark(status: Status) -> None:
            report = agent.services.held[service_id]
            agent.services.put(replace(report, checks=(replace(report.checks[0], status=status, output=status),)))

        mark("critical")
        self._cures.append((time.monotonic() + FAULT_SECONDS, lambda: mark("passing")))

    def _register(self, agent: Agent) -> None:
        agent.services.register(self._next_version(agent))

    def _add_zombie(self, agent: Agent) -> None:
        name = f"zombie-{agent.number}-{next(self._serial)}"
        agent.services.put(replace(plan.service(name), token="", file=f"/etc/trimtab/services.d/{name}.json"))
        self._errand(self._time_zombie(agent, name, time.monotonic()))

    async def _time_zombie(self, agent: Agent, name: str, began: float) -> None:
        await agent.services.confirmed.wait()
        while time.monotonic() < began + ZOMBIE_PATIENCE:
            if await self._is_a_finding(agent, name):
                break
            await asyncio.sleep(LOOK_SECONDS)
        self._zombie_seconds.append(time.monotonic() - began)
        self._cures.append((began + FAULT_SECONDS, lambda: agent.services.remove(name)))

    async def _is_a_finding(self, agent: Agent, name: str) -> bool:
        path = f"/api/v1/findings/?state=open&kind=service.zombie&host={agent.name}&subject={name}"
        admin = {"Authorization": f"Bearer {self._given.admin_secret}"}
        try:
            status, body = await self._api.request("GET", path, admin, b"", ZOMBIE_PATIENCE)
        except OSError:
            return False
        return status == 200 and bool(msgspec.json.decode(body)["results"])

    def _one_of(self, agent: Agent) -> ServiceReport:
        return agent.services.held[self._random.choice(self._given.fleet.services_of(agent.number)).service.id]

    def _next_version(self, agent: Agent) -> ServiceReport:
        return self._retagged(self._one_of(agent))

    def _retagged(self, report: ServiceReport) -> ServiceReport:
        return replace(report, service=replace(report.service, tags=(f"v{next(self._serial)}",)))


async def _work_in_bursts() -> None:
    """Woken for each packet, the process would spend most of its time on filling the processor's cache."""
    while True:
        await asyncio.sleep(0)  # for the loop to read the clock
        await asyncio.sleep(BURST_SECONDS)
        time.sleep(REST_SECONDS)  # noqa: ASYNC251


async def _until_each(things: list[T], holds: Callable[[T], bool]) -> None:
    """Has held at some time."""
    while things:
        await asyncio.sleep(LOOK_SECONDS)
        things = [each for each in things if not holds(each)]


def serve(given: Assignment, orders: Connection) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    logging.getLogger("trimtab_agent").setLevel(logging.ERROR)  # or each agent would say that the server is away
    gc.set_threshold(100_000)  # one process stands for thousands, and a pause would stop them all together
    os.nice(NICENESS)
    uvloop.run(Shard(given).obey(orders))
