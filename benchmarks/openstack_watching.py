"""The calls, time and memory of a first and of a steady poll of a large stand-in cloud.

    .venv/bin/python -m benchmarks.openstack_watching [--hosts N] [--servers N]

The polls are the worker's own, run here one after another on a real server's database. The cloud is another process.
Set TRIMTAB_TEST_STACK=production for PostgreSQL. Exits 1 if a poll exceeds its budget or misses the incident.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.servers import running_server
from project.commands.processes import set_up
from tests.support.openstack_stand_in import StandInCloud

MOST_CALLS = 501  # with signing in
ROUNDS = 5


@dataclass
class Cost:
    calls: float = 0
    seconds: float = 0
    cpu_seconds: float = 0
    statements: float = 0
    rows_written: float = 0
    longest_write: float = 0
    megabytes: float = 0  # resident, afterwards

    def row(self, title: str) -> str:
        return (
            f"| {title} | {self.calls:,.0f} | {self.seconds:.2f} s | {self.cpu_seconds:.2f} s | {self.statements:,.0f} "
            f"| {self.rows_written:,.0f} | {self.longest_write * 1000:.0f} ms | {self.megabytes:.0f} MB |"
        )


def serve(pipe: Connection, hosts: int, servers: int) -> None:
    """Is told how many servers to boot, or to have the incident, and answers with the calls since the last time."""
    with StandInCloud(hosts, servers) as cloud:
        pipe.send(cloud.credential)
        while (order := pipe.recv()) is not None:
            if order == "incident":
                cloud.incident()
            elif order != "count":
                cloud.wait(minutes=1.1)  # so that each list of changes has only the new ones
                for number in range(order):
                    cloud.boot(cloud.hosts[-1 - number % hosts])
            pipe.send(cloud.calls.total())
            cloud.calls.clear()


def resident_megabytes() -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measured_poll(ask: Callable[[object], int]) -> Cost:
    from django.db import connection, transaction

    from apps.openstack import polling
    from apps.openstack.models import Cloud

    cost = Cost()

    def note_write(began: float) -> None:
        cost.longest_write = max(cost.longest_write, time.monotonic() - began)

    def count(execute: Callable[..., Any], sql: str, parameters: Any, many: bool, context: dict[str, Any]) -> Any:
        result, now = execute(sql, parameters, many, context), time.monotonic()
        cost.statements += 1
        if sql.startswith("INSERT"):
            cost.rows_written += sql.count("), (") + 1 if "UNNEST" not in sql else len(parameters[0])
        elif sql.startswith(("UPDATE", "DELETE")):
            cost.rows_written += context["cursor"].rowcount
        elif "key_fingerprint" in sql:  # the write lock
            transaction.on_commit(lambda: note_write(now))
        return result

    began, used = time.monotonic(), time.process_time()
    with connection.execute_wrapper(count):
        polling.poll(Cloud.objects.get())
    cost.seconds, cost.cpu_seconds = time.monotonic() - began, time.process_time() - used
    cost.calls, cost.megabytes = ask("count"), resident_megabytes()
    return cost


def combined(costs: list[Cost], how: Callable[[Any], float]) -> Cost:
    return Cost(*map(how, zip(*map(astuple, costs), strict=True)))


def measure(ask: Callable[[object], int]) -> bool:
    from apps.findings.models import Finding
    from apps.openstack import polling  # noqa: F401 - as the worker has it before there is a cloud
    from apps.openstack.models import Cloud, KnownEntry

    print(f"Before the first poll: {resident_megabytes():.0f} MB\n")
    print("| | Calls | Time | Processor | Statements | Rows written | Longest write | Memory |\n" + "|---" * 8 + "|")
    first = [measured_poll(ask)]
    while not Cloud.objects.get().progress["done"]:
        first.append(measured_poll(ask))
    whole, worst = combined(first, sum), combined(first, max)
    whole.longest_write, whole.megabytes = worst.longest_write, worst.megabytes
    print(first[0].row("The first poll"), whole.row(f"The whole first read, {len(first)} polls"), sep="\n")
    for boots in (0, 10, 100):
        costs = []
        for _ in range(ROUNDS):
            ask(boots)
            costs.append(measured_poll(ask))
        print(combined(costs, statistics.median).row(f"A steady poll, {boots} new servers"))
    ask(0)
    ask("incident")
    print(measured_poll(ask).row("The poll after three bad boots"))
    kept = [len(value) for value in KnownEntry.objects.values_list("value", flat=True)]
    print(f"\nKept: {len(kept):,} rows, {sum(kept) / 1e6:.1f} MB")
    return worst.calls <= MOST_CALLS and Finding.objects.open().count() == 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--servers", type=int, default=50_000)
    arguments = parser.parse_args()
    pipe, far_end = multiprocessing.Pipe()
    cloud = multiprocessing.Process(target=serve, args=(far_end, arguments.hosts, arguments.servers), daemon=True)
    cloud.start()

    def ask(order: object) -> int:
        pipe.send(order)
        return pipe.recv()

    with running_server() as server:
        server.worker.stop()
        server.beat.stop()
        server.api("POST", "openstack/clouds/", {"name": "large", **pipe.recv()})
        os.environ.update(server.env, TRIMTAB_DATA=str(server.data), DJANGO_SETTINGS_MODULE="project.settings")
        set_up()
        is_met = measure(ask)
    pipe.send(None)
    cloud.join()
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
