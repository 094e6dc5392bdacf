"""A fleet that speaks the agent protocol to a real server, over loopback with TLS.

    TRIMTAB_TEST_STACK=production .venv/bin/python -m benchmarks.fleet --agents 10000 --workers 2

It measures a steady fleet, its pages, a restart of the server, and a service that every agent watches. At the end it
checks the catalog against every agent, and every agent's copy against the catalog. Exits 1 if that fails or a target is
missed.
"""

import argparse
import contextlib
import itertools
import math
import os
import re
import signal
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.fleet import plan
from benchmarks.fleet.shard import Assignment, Seen
from benchmarks.fleet.shards import Shards
from benchmarks.fleet.stage import Stage, cpu_seconds
from benchmarks.servers import add_workers_option
from tests.support.programs import stop_together
from trimtab_agent.runtime.trust import tls_context
from trimtab_agent.shared.catalog import service_topic

MOST_CORES, MOST_MB, ZOMBIE_SECONDS, RESYNC_SECONDS, PAGE_SECONDS = 2.0, 2000, 5.0, 150.0, 0.3
NOBODY_LISTENS = re.compile("Refused| 502")


class Benchmark:
    def __init__(self, stack: contextlib.ExitStack, options: argparse.Namespace) -> None:
        self._options = options
        self._fleet = plan.Plan(options.agents, options.names, options.changes, options.run_interval)
        env = {"TRIMTAB_HEARTBEAT": options.heartbeat} if options.heartbeat else {}
        self._stage = Stage(stack, env, options.workers, options.proxy)
        self._server = server = self._stage.server
        self._stage.fill(self._fleet)
        ca = self._stage.ca_file.read_text()
        (server.folder / "lock").touch()
        numbers = range(options.agents)
        whole = Assignment(self._fleet, numbers, server.port, server.admin_secret, server.folder, options.curve)
        self._shards = Shards(whole)
        stack.callback(self._shards.stop)
        self._consul = stack.enter_context(
            httpx.Client(
                base_url=f"{server.url}/v1/",
                headers={"X-Consul-Token": server.admin_secret},
                verify=tls_context(ca),
                trust_env=False,
                timeout=60,
            )
        )
        self.faults: list[str] = []
        self.misses: list[str] = []

    def run(self) -> None:
        print(f"| {self._fleet.agents:,} agents | |\n|---|---|")
        self._join()
        with self._stage.open_console() as console_seconds:
            self._shards.all("begin_activity")
            time.sleep(self._options.warm_up)
            self._steady(console_seconds)
            if self._options.page_rounds:
                self._pages()
            self._restart()
            self._shards.all("end_activity")
            self._popular()
        self._audit()

    def _show(self, what: str, figure: str, met: bool = True) -> None:
        print(f"| {what} | {figure}{'' if met else ' (missed)'} |", flush=True)
        self.misses += [] if met else [what]

    def _seen(self) -> Seen:
        parts = self._shards.all("seen")
        return Seen(
            sum((part.counts for part in parts), Counter()),
            sum((part.failures for part in parts), Counter()),
            sorted(seconds for part in parts for seconds in part.zombie_seconds),
        )

    def _cpu(self) -> Counter[str]:
        return Counter(self._stage.cpu_seconds() | {"the generator": cpu_seconds(*self._shards.pids)})

    def _join(self) -> None:
        """The jobs start afterwards. Until then, agents that the database has and that have not come are silent."""
        self._shards.all("join")
        if not self._options.web_only:
            self._stage.start_jobs()

    def _steady(self, console_seconds: list[float]) -> None:
        self._seen()
        console_seconds.clear()
        began, before = time.monotonic(), self._cpu()
        time.sleep(self._options.seconds)
        used, seconds, seen = self._cpu() - before, time.monotonic() - began, self._seen()
        for process, spent in used.items():
            self._show(
                f"CPU of {process}", f"{spent / seconds:.2f} cores", process != "web" or spent < MOST_CORES * seconds
            )
        self._show_memory("Web's memory")
        rated = ("heartbeat", "poll", "changes", "sync", "run", "handshakes")
        self._show("A second", ", ".join(f"{seen.counts[name] / seconds:,.1f} {name}" for name in rated))
        self._show("Failed requests", _listed(seen.failures))
        zombies = seen.zombie_seconds
        p99 = zombies[math.ceil(0.99 * len(zombies)) - 1] if zombies else math.inf
        self._show("A new zombie is in the API", f"p99 {p99:.2f} s; {_spread(zombies)}", p99 < ZOMBIE_SECONDS)
        self._show("The overview answers", _spread(console_seconds), _is_quick(console_seconds))
        self._show("Load average", f"{os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")

    def _pages(self) -> None:
        times = self._stage.time_pages(self._options.page_rounds)
        medians = Counter({path: statistics.median(seconds) for path, seconds in times.items()})
        self._show("Each page and API list, one after another", _spread([*itertools.chain(*times.values())]))
        slowest = ", ".join(f"{path} {seconds:.2f} s" for path, seconds in medians.most_common(5))
        self._show(f"The slowest of those {len(times)}, by their medians", slowest, all(map(_is_quick, times.values())))

    def _show_memory(self, what: str) -> None:
        used = self._stage.memory_mb()
        self._show(what, f"{used:,.0f} MB", used < MOST_MB)

    def _restart(self) -> None:
        server = self._server
        running = [process for process in (server.web, server.worker, server.beat) if process.running]
        stop_together(running)
        self._shards.all("change_a_tenth")
        time.sleep(self._options.down)
        began = time.monotonic()
        for process in running:
            process.start()
        self._seen()
        seconds = max(self._shards.all("wait_until_in_sync", began)) - began
        self._show("All in sync after a restart", f"{seconds:.0f} s", seconds < RESYNC_SECONDS)
        failed = Counter({key: count for key, count in self._seen().failures.items() if not NOBODY_LISTENS.search(key)})
        self._show("Failed requests, but for refused connections and 502", _listed(failed))
        if not self._options.web_only:
            time.sleep(
                max(began + 4 * float(self._options.heartbeat or 10) - time.monotonic(), 0)
            )  # silence would show

    def _popular(self) -> None:
        self._shards.all("watch_popular")
        topic, seconds, spent, sent = service_topic(plan.POPULAR), [], [], []
        self._shards.all("wait_for_copies", {topic: self._read(plan.POPULAR)[0]})
        for _ in range(self._options.popular_changes):
            self._seen()
            began, before = time.monotonic(), self._cpu()
            self._shards.all("change_popular")
            seconds.append(max(self._shards.all("wait_for_copies", {topic: self._read(plan.POPULAR)[0]})) - began)
            spent.append((self._cpu() - before)["web"])
            sent.append(self._seen().counts["bytes"])
        self._show("A change of a service that all watch reaches all", _spread(seconds))
        cost = f"{statistics.median(spent):.2f} s of web's CPU, {statistics.median(sent) / 1e6:.1f} MB"
        self._show("Each such change costs", cost)
        self._show_memory("Web's memory at the end")

    def _read(self, name: str) -> tuple[int, list[dict]]:
        response = self._consul.get(f"health/service/{name}?consistent").raise_for_status()
        return int(response.headers["X-Consul-Index"]), response.json()

    def _audit(self) -> None:
        indexes, listed = {}, set()
        names = [*self._fleet.all_names(), plan.POPULAR]
        with ThreadPoolExecutor(8) as readers:
            answers = list(readers.map(self._read, names))
        for name, answer in zip(names, answers, strict=True):
            indexes[service_topic(name)], entries = answer
            for entry in entries:
                service, (check,) = entry["Service"], [each for each in entry["Checks"] if each["ServiceID"]]
                listed.add((entry["Node"]["Node"], service["ID"], tuple(service["Tags"]), check["Status"]))
        self._shards.all("wait_for_copies", indexes)
        differing = listed ^ set().union(*self._shards.all("instances"))
        self._show("Instances that differ between agents and catalog", f"{len(differing)} of {len(listed):,}")
        silent = self._server.api("GET", "findings/?kind=agent.silent")["count"]
        self._show(
            "`agent.silent`, from start to end", "not judged" if self._options.web_only else str(silent), not silent
        )
        if not self._options.web_only and not self._server.is_healthy("/healthz/full"):
            self.faults.append("The worker or beat has stopped, so silence may not have been judged.")
        if differing:
            self.faults.append(f"The catalog differs from the agents, as in {min(differing)}.")
        if "Traceback" in (logs := self._server.logs()):
            self.faults.append(f"The server logged: {logs[logs.index('Traceback') :][:4000]}")


def _is_quick(seconds: list[float]) -> bool:
    return bool(seconds) and statistics.median(seconds) < PAGE_SECONDS


def _spread(seconds: list[float]) -> str:
    if not seconds:
        return "never measured"
    return f"median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s, of {len(seconds)}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.most_common()) or "none"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, kind, default, meaning in (
        ("--agents", int, 1000, "the fleet's size"),
        ("--names", int, 2500, "service names, at least 5"),
        ("--changes", float, 20, "changes a second, in the whole fleet"),
        ("--run-interval", float, 1800, "seconds between a host's runs"),
        ("--heartbeat", str, "", "TRIMTAB_HEARTBEAT, if not the server's own"),
        ("--curve", str, "", "the agents' key exchange, such as X25519, if not the one that OpenSSL prefers here"),
        ("--warm-up", float, 20, "seconds of changes before measuring"),
        ("--seconds", float, 120, "how long to measure the steady fleet"),
        ("--page-rounds", int, 5, "how often to ask for each page afterwards, with the fleet still at work"),
        ("--down", float, 10, "seconds for which the server stays stopped"),
        ("--popular-changes", int, 5, "changes of the service that all watch"),
    ):
        parser.add_argument(flag, type=kind, default=default, help=meaning + (" (%(default)s)" if default else ""))
    add_workers_option(parser)
    parser.add_argument("--proxy", action="store_true", help="put the web process behind deploy/nginx.conf")
    parser.add_argument("--web-only", action="store_true", help="run no worker or beat, so nothing judges silence")
    parser.add_argument("--no-targets", action="store_true", help="fail only if the outcome is wrong, not if slow")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    with contextlib.ExitStack() as stack:
        benchmark = Benchmark(stack, options)
        benchmark.run()
    for fault in benchmark.faults:
        print(fault, file=sys.stderr)
    return int(bool(benchmark.faults or (benchmark.misses and not options.no_targets)))


if __name__ == "__main__":
    sys.exit(main())
