"""Consul and Trimtab in turn: one server and two agents each, ACLs on, data on disk, and the same services.

    .venv/bin/python -m benchmarks.versus_consul [--seconds N] [--rounds N] [--workers N]

Needs wrk, and Consul as the tests do. Exits 1 if a target is missed.
"""

import argparse
import base64
import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.load import Load, Measured, resident_mb
from benchmarks.lock_handovers import handovers_a_second
from benchmarks.servers import add_workers_option, running_server
from tests.support.consul import Consul, ConsulNode
from tests.support.fleet import READ_ALL
from tests.support.programs import free_port
from tests.support.waiting import until

RULES = READ_ALL + "".join(
    f'{rule} {{ policy = "write" }}\n'
    for rule in ('service_prefix "bench"', 'key_prefix "bench/"', 'session_prefix ""')
)
KEY = "/v1/kv/bench/settings"
READ = "/v1/health/service/bench?passing"
INSTANCES, HELD = 10, 100
WAKES = 400  # the p99 of 100 would be the slowest one
_REGISTER = """
local made = 0
request = function()
  made = made + 1
  local check = '"Check": {"TTL": "1h", "Status": "passing"}'
  local body = '{"Name": "bench-new", "ID": "new-' .. made .. '", "Port": 80, ' .. check .. '}'
  return wrk.format("PUT", nil, nil, body)
end
"""
# Each value is new, since neither product stores a write that changes nothing.
_PUT_KEYS = """
local made = 0
request = function()
  made = made + 1
  return wrk.format("PUT", "/v1/kv/bench/written/" .. made % 1000, nil, string.format("%064d", made))
end
"""


@dataclass(frozen=True)
class Product:
    server: str
    agent: str
    other_agent: str
    admin_token: str
    agent_pid: int
    pids: list[int]  # of the server's processes and the first agent


@contextlib.contextmanager
def consul() -> Iterator[Product]:
    with tempfile.TemporaryDirectory() as folder, Consul(Path(folder)) as cluster:
        other = ConsulNode(Path(folder), "other", cluster.token, retry_join=[f"127.0.0.1:{cluster.server.gossip_port}"])
        cluster.nodes.append(other)
        other.start()
        pids = [cluster.server_pid, cluster.agent_pid]
        yield Product(cluster.server_url, cluster.agent_url, other.url, cluster.token, pids[1], pids)


@contextlib.contextmanager
def trimtab(workers: int) -> Iterator[Product]:
    with running_server(workers) as server:
        agents = [server.agent("--dns", f"127.0.0.1:{free_port()}") for _ in range(2)]
        pids = [*server.web.pids, server.worker.pid, server.beat.pid, agents[0].process.pid]
        first, second = (f"http://127.0.0.1:{agent.port}" for agent in agents)
        yield Product(server.url, first, second, server.admin_secret, pids[-1], pids)


def measure(product: Product, seconds: int) -> dict[str, Measured | float]:
    with httpx.Client(headers={"X-Consul-Token": product.admin_token}, trust_env=False, timeout=60) as http:
        http.put(f"{product.server}/v1/acl/policy", json={"Name": "bench", "Rules": RULES}).raise_for_status()
        token = http.put(f"{product.server}/v1/acl/token", json={"Policies": [{"Name": "bench"}]}).json()["SecretID"]
        http.headers["X-Consul-Token"] = token
        for number in range(HELD):
            name, check = "bench" if number < INSTANCES else f"bench-{number}", {"TTL": "1h", "Status": "passing"}
            service = {"Name": name, "ID": f"id-{number}", "Port": 8000 + number, "Tags": ["v1"], "Check": check}
            http.put(f"{product.agent}/v1/agent/service/register", json=service).raise_for_status()
        for url in (product.server, product.agent):
            until(lambda url=url: len(http.get(url + READ).json()) == INSTANCES)
        load = Load(token, product.pids, seconds)
        results: dict[str, Measured | float] = {
            "agent": load.run(product.agent + READ, connections=16),
            "cached": load.run(product.agent + READ + "&cached", connections=16),
            "server": load.run(product.server + READ, connections=16),
            "memory": resident_mb(product.agent_pid),
            "wake": wake_p99_ms(product, http),
        }
        http.put(product.agent + KEY, content=b"x" * 100).raise_for_status()
        results["read key"] = load.run(product.agent + KEY, connections=16)
        results["write key"] = write_keys(product, load, http)
        results["hand over"] = handovers_a_second([product.agent, product.other_agent], token, seconds)
        results["register"] = register(product, load, http)
    return results


def wake_p99_ms(product: Product, http: httpx.Client) -> float:
    def watch(index: str) -> tuple[float, int]:
        answer = http.get(product.other_agent + READ + f"&index={index}&wait=30s")
        return time.monotonic(), len(answer.json())

    times = []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(WAKES):
            http.put(f"{product.agent}/v1/agent/check/pass/service:id-0").raise_for_status()
            healthy = until(
                lambda: len((answer := http.get(product.other_agent + READ)).json()) == INSTANCES and answer
            )
            woken = pool.submit(watch, healthy.headers["X-Consul-Index"])
            time.sleep(0.03)  # for the watcher to park
            began = time.monotonic()
            http.put(f"{product.agent}/v1/agent/check/fail/service:id-0").raise_for_status()
            at, passing = woken.result()
            assert passing == INSTANCES - 1
            times.append(at - began)
    return statistics.quantiles(times, n=100)[-1] * 1000


def write_keys(product: Product, load: Load, http: httpx.Client) -> Measured:
    measured = load.run(product.agent, connections=16, script=_PUT_KEYS)
    stored = http.get(f"{product.server}/v1/kv/bench/written/?recurse").json()
    last = max(int(base64.b64decode(entry["Value"])) for entry in stored)
    assert last >= measured.requests, f"{measured.requests} were answered 200, and the last one stored is {last}"
    return measured


def register(product: Product, load: Load, http: httpx.Client) -> Measured:
    """Only what the server's catalog then has counts, since Consul answers 200 either way."""
    measured = load.run(f"{product.agent}/v1/agent/service/register", connections=8, script=_REGISTER)
    listed = len(http.get(f"{product.server}/v1/catalog/service/bench-new").json())
    assert listed >= measured.requests, f"{measured.requests} were answered 200, and {listed} are listed"
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=4, help="of each load")
    parser.add_argument("--rounds", type=int, default=3)
    add_workers_option(parser)
    arguments = parser.parse_args()
    rounds: dict[str, list[dict[str, Measured | float]]] = {"consul": [], "trimtab": []}
    for _ in range(arguments.rounds):
        for name, running in (("consul", consul()), ("trimtab", trimtab(arguments.workers))):
            with running as product:
                rounds[name].append(measure(product, arguments.seconds))

    def median(name: str, work: str) -> Measured | float:
        return sorted((each[work] for each in rounds[name]), key=float)[arguments.rounds // 2]

    rows = [  # our work, Consul's work, and the least ratio of rates
        ("Read through the agent", "agent", "agent", 3),
        ("The same, against Consul's `?cached`", "agent", "cached", 1),
        ("Read from the server", "server", "server", 3),
        ("Register with a check", "register", "register", 1),
        ("Read a key through the agent", "read key", "read key", 3),
        ("Write a key through the agent", "write key", "write key", 1),
    ]
    print("| Rate, p99, CPU for each request | Consul | Trimtab | Ratio | Target |\n|---|---|---|---|---|")
    met = []
    for title, ours, theirs, least in rows:
        ratio = float(median("trimtab", ours)) / float(median("consul", theirs))
        print(f"| {title} | {median('consul', theirs)} | {median('trimtab', ours)} | {ratio:.2f} | {least} |")
        met.append(ratio >= least)
    locks, wake, memory = ([float(median(name, work)) for name in rounds] for work in ("hand over", "wake", "memory"))
    print(f"| A lock changes hands | {locks[0]:,.0f}/s | {locks[1]:,.0f}/s | {locks[1] / locks[0]:.2f} | 1 |")
    print(f"| A failed check wakes another agent's watcher, p99 | {wake[0]:.0f} ms | {wake[1]:.0f} ms | | twice |")
    print(f"| Agent's memory with 100 services | {memory[0]:.0f} MB | {memory[1]:.0f} MB | | Consul's |")
    return int(not all([*met, locks[1] >= locks[0], wake[1] <= 2 * wake[0], memory[1] <= memory[0]]))


if __name__ == "__main__":
    sys.exit(main())
