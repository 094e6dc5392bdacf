"""What a rollout costs for each host, in a small fleet and a large one, and how long it holds the write lock.

    .venv/bin/python -m benchmarks.rollout_cost [--hosts N ...] [--seconds N]

Each host fetches its assignment, reports a run and sends a heartbeat. CPU is that of the web process and the worker.
TRIMTAB_TEST_STACK and TRIMTAB_TEST_PROGRAMS choose the stack and the release. Exits 1 if a rollout does not complete
in time, or if a host costs over 1.5 times as much in the last fleet as in the first.
"""

import argparse
import base64
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple
from uuid import UUID, uuid4

from benchmarks.crowd import ENVIRONMENT, Crowd
from benchmarks.servers import running_server
from trimtab_agent.shared import runs

RECENT = 200  # hosts whose heartbeat may have been stored at the same moment as their run
ORDERED = (
    "SELECT agent.id FROM environments_hostconfig config JOIN agents_agent agent ON agent.host_id = config.host_id "
    "WHERE run_order > order_done"
)


class Cost(NamedTuple):
    hosts_run: int
    is_complete: bool
    seconds: float
    cpu_ms_a_host: float
    longest_wait: float
    longest_wait_to_run_all: float


def cpu_seconds(pid: int) -> float:
    """With that of its children."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    children = [int(each) for task in Path(f"/proc/{pid}/task").glob("*/children") for each in task.read_text().split()]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def push(crowd: Crowd, text: str) -> None:
    site = f"resources:\n  - {{type: file, path: /etc/motd, content: {text}}}\n"
    files = {"site.yaml": base64.b64encode(site.encode()).decode()}
    crowd.server.api("POST", f"environments/{ENVIRONMENT}/revisions/", {"files": files})


def run(crowd: Crowd, host: int) -> None:
    given, now = crowd.call(host, "assignment", runs.AssignmentAsk()), time.time()
    known = {"environment": ENVIRONMENT, "rollout": given["rollout"], "order": given["orders"].get("run", 0)}
    crowd.call(host, "run", runs.RunReport(uuid4(), now, now, "order", {}, **known))
    crowd.beat(host)


def roll_out(crowd: Crowd, text: str, seconds: float) -> tuple[int, bool]:
    """Returns how many hosts ran, and whether it completed."""
    deadline, ran = time.monotonic() + seconds, []

    def run_in_time(host: int) -> None:
        if time.monotonic() < deadline:
            run(crowd, host)
            ran.append(host)

    push(crowd, text)
    while time.monotonic() < deadline:
        if crowd.column("SELECT state FROM environments_rollout ORDER BY id DESC LIMIT 1") != ["rolling"]:
            return len(ran), True
        if ordered := [UUID(str(each)).int for each in crowd.column(ORDERED)]:
            crowd.each(run_in_time, ordered)
        else:  # a rollout goes on once it has heard from each host after its run
            crowd.each(crowd.beat, ran[-RECENT:])
            time.sleep(0.5)
    return len(ran), False


def measure(hosts: int, seconds: float) -> Cost:
    with running_server(TRIMTAB_HEARTBEAT="600") as server:  # so that no host need keep itself alive
        crowd = Crowd(server)
        crowd.join(0)
        crowd.call(0, "config", runs.ConfigState())
        server.api("PATCH", f"environments/{ENVIRONMENT}/", {"soak_seconds": 0})
        assert roll_out(crowd, "old", 60)[1], "the first revision did not complete"
        crowd.copy_first(hosts - 1)
        pids = server.web.pid, server.worker.pid
        began, cpu = time.monotonic(), sum(map(cpu_seconds, pids))
        with crowd.lock_waits() as waits:
            ran, is_complete = roll_out(crowd, "new", seconds)
        took, cpu = time.monotonic() - began, sum(map(cpu_seconds, pids)) - cpu
        with crowd.lock_waits() as waits_to_run_all:
            server.api("POST", f"environments/{ENVIRONMENT}/run/")
            time.sleep(0.2)
        return Cost(ran, is_complete, took, 1000 * cpu / ran, max(waits), max(waits_to_run_all))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--seconds", type=float, default=900, help="after which a rollout is left unfinished")
    arguments, costs = parser.parse_args(), []
    print("| Hosts | Ran | Took | CPU for each | Longest wait for the lock | The same, ordering all to run |")
    print("|---|---|---|---|---|---|")
    for hosts in arguments.hosts:
        costs.append(cost := measure(hosts, arguments.seconds))
        print(
            f"| {hosts:,} | {cost.hosts_run:,}{'' if cost.is_complete else ', unfinished'} | {cost.seconds:.0f} s "
            f"| {cost.cpu_ms_a_host:.1f} ms | {cost.longest_wait:.2f} s | {cost.longest_wait_to_run_all:.2f} s |",
            flush=True,
        )
    in_proportion = costs[-1].cpu_ms_a_host <= 1.5 * costs[0].cpu_ms_a_host
    return int(not (in_proportion and all(cost.is_complete for cost in costs)))


if __name__ == "__main__":
    sys.exit(main())
