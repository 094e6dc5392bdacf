"""What one change of a service costs, when the templates of 100 and of 1,000 hosts read it.

    unshare --map-root-user --net sh -c 'ip link set lo up && .venv/bin/python -m benchmarks.template_fanout'

The server is real, and so is one agent, which also has the service's ten instances. The other hosts are generated: they
make an agent's calls, and write no file. Each change is timed from the request that fails or passes a check.
Exits 1 if a host costs over twice as much in the largest fleet as in the smallest.
"""

import argparse
import asyncio
import base64
import json
import random
import statistics
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec

from benchmarks.fleet.stage import cpu_seconds
from benchmarks.servers import add_workers_option, running_server
from tests.support.fleet import Agent, Server
from tests.support.waiting import until
from trimtab_agent.shared import runs, wire
from trimtab_agent.shared.abilities import ABILITIES

R = TypeVar("R")
ENVIRONMENT, SERVICE = "prod", "api"
INSTANCES = 10
REST_SECONDS, PATIENCE = 3.0, 120
JOINING_AT_ONCE = 8
MOST_GROWTH = 2
TEMPLATE = "{% for each in services('api') %}server {{ each.address }}:{{ each.port }};\n{% endfor %}"
FACTS = {f"fact_{number}": "x" * 30 for number in range(50)}


class GeneratedHost:
    def __init__(self, http: aiohttp.ClientSession, number: int) -> None:
        self._http, self._name, self._id = http, f"generated-{number}", uuid.uuid4()
        self._headers = {"Authorization": f"Bearer {self._id}:secret", wire.SESSION_HEADER: "session"}
        self._basis, self._order, self._heartbeat_seconds = "", 0, 0.0
        self.servers, self.rendered_at = 0, 0.0
        self.reported = asyncio.Event()

    async def _call(self, name: str, message: msgspec.Struct, reply: type[R]) -> R:
        async with self._http.post(wire.PREFIX + name, data=msgspec.json.encode(message), headers=self._headers) as got:
            got.raise_for_status()
            return msgspec.json.decode(await got.read(), type=reply)

    async def join(self, secret: str) -> None:
        await self._call("enrol", wire.Enrol(secret, self._id, "secret", self._name, self._name, ""), dict)
        welcome = await self._call("hello", wire.Hello("session", 1, self._name, self._name, "", "1"), wire.Welcome)
        await self._call("config", runs.ConfigState(), dict)
        given = await self._call("assignment", runs.AssignmentAsk(), runs.Assignment)
        ask = runs.CatalogAsk(given.environment, given.rollout, FACTS, abilities=ABILITIES)
        self._basis = (await self._call("catalog", ask, runs.CatalogAnswer)).basis
        await self._report("start", rollout=given.rollout, order=given.orders.run)
        self._heartbeat_seconds = welcome.heartbeat_seconds

    async def beat(self) -> None:
        await asyncio.sleep(random.uniform(0, self._heartbeat_seconds))
        while True:
            reply = await self._call("heartbeat", wire.Heartbeat(), wire.HeartbeatReply)
            await asyncio.sleep(reply.heartbeat_seconds)

    async def follow(self) -> None:
        poll = wire.Poll(wait=wire.LONGEST_POLL, config_orders=-1)
        while True:
            reply = await self._call("poll", poll, wire.PollReply)
            if reply.service_orders:
                poll.service_orders = reply.service_orders_version
            if orders := reply.config_orders:
                poll.config_orders = reply.config_orders_version
                if orders.render != self._order:
                    self._order = orders.render
                    await self._render()

    async def _render(self) -> None:
        (file,) = (await self._call("render", runs.RenderAsk(self._basis, FACTS), runs.RenderAnswer)).files
        self.servers, self.rendered_at = (file.content or "").count("server"), time.monotonic()
        event = runs.Event("file", file.path, "content", runs.CHANGED, runs.INTENTIONAL, diff=file.content or "")
        await self._report(runs.SERVICES_TRIGGER, (event,))
        self.reported.set()

    async def _report(self, trigger: str, events: tuple[runs.Event, ...] = (), **fields: Any) -> None:
        now, counts = time.time(), runs.count(events)
        report = runs.RunReport(uuid.uuid4(), now, now, trigger, counts, ENVIRONMENT, events=events, **fields)
        await self._call("run", report, dict)


@dataclass
class Change:
    real_file: float  # seconds until the real agent has written it
    median: float  # until a generated host has its content
    slowest: float
    all_reported: float
    processor: float  # the web processes', with heartbeats


def set_up(server: Server, file: Path) -> Agent:
    manifest = json.dumps({"resources": [{"type": "file", "path": str(file), "template": "upstreams"}]})
    files = {"site.yaml": manifest, "files/upstreams": TEMPLATE}
    encoded = {path: base64.b64encode(text.encode()).decode() for path, text in files.items()}
    server.api("POST", f"environments/{ENVIRONMENT}/revisions/", {"files": encoded})
    agent: Agent = server.agent("--configure", "--allow-plain-http", environment=ENVIRONMENT)
    for number in range(INSTANCES):
        agent.add(SERVICE, ID=f"api-{number}", Port=8000 + number)
    until(lambda: file.exists() and file.read_text().count("server") == INSTANCES, "the first file")
    return agent


async def change(server: Server, agent: Agent, file: Path, hosts: list[GeneratedHost], passes: bool) -> Change:
    expected = INSTANCES if passes else INSTANCES - 1
    for host in hosts:
        host.reported.clear()
    began, used = time.monotonic(), cpu_seconds(*server.web.pids)
    await asyncio.to_thread(agent.mark, "pass" if passes else "fail", "api-0")
    async with asyncio.timeout(PATIENCE):
        while file.read_text().count("server") != expected:  # noqa: ASYNC110, ASYNC240 - another process writes it
            await asyncio.sleep(0.01)
        real_file = time.monotonic() - began
        for host in hosts:
            await host.reported.wait()
    ended, used = time.monotonic(), cpu_seconds(*server.web.pids) - used
    if any(host.servers != expected for host in hosts):
        raise RuntimeError("A host was given the wrong list.")
    seconds = [host.rendered_at - began for host in hosts] or [real_file]
    return Change(real_file, statistics.median(seconds), max(seconds), ended - began, used)


async def measure(server: Server, agent: Agent, file: Path, count: int, rounds: int) -> list[Change]:
    secret, joining = server.join_secret(environment=ENVIRONMENT, max_uses=count), asyncio.Semaphore(JOINING_AT_ONCE)
    async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as http:
        hosts = [GeneratedHost(http, number) for number in range(count - 1)]
        living: list[asyncio.Task[None]] = []

        async def join(host: GeneratedHost) -> None:
            async with joining:
                await host.join(secret)
            living.extend(map(asyncio.create_task, (host.beat(), host.follow())))

        await asyncio.gather(*map(join, hosts))
        changes = []
        for number in range(rounds):
            await asyncio.sleep(REST_SECONDS)
            changes.append(await change(server, agent, file, hosts, passes=number % 2 == 1))
        for task in living:
            task.cancel()
    return changes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, nargs="+", default=[1, 100, 1000])
    parser.add_argument("--changes", type=int, default=5)
    add_workers_option(parser)
    options = parser.parse_args()
    print(f"Medians of {options.changes} changes.\n")
    print("| Hosts | Real agent's file | Median host | Slowest host | All reported | Web processes | For each host |")
    print("|---|---|---|---|---|---|---|")
    costs = []
    for count in sorted(options.hosts):
        with running_server(options.workers) as server:
            file = server.folder / "upstreams"
            changes = asyncio.run(measure(server, set_up(server, file), file, count, options.changes))
        *times, processor = (statistics.median(getattr(each, name) for each in changes) for name in vars(changes[0]))
        cells = " | ".join(f"{seconds:.2f} s" for seconds in (*times, processor))
        print(f"| {count:,} | {cells} | {1000 * processor / count:.1f} ms |", flush=True)
        costs += [processor / count] if count > 1 else []  # one host's is mostly the change itself
    return int(bool(costs) and costs[-1] > MOST_GROWTH * costs[0])


if __name__ == "__main__":
    sys.exit(main())
