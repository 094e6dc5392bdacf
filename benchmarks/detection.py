"""How long a fault on a host takes to show on the server, with real processes and default settings.

    .venv/bin/python -m benchmarks.detection [--rounds N]

Set TRIMTAB_TEST_STACK=production for PostgreSQL and Redis. Exits 1 if the slowest round misses a target.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

from benchmarks.servers import running_server
from tests.support.fleet import READ_ALL, Agent, Server, unique
from tests.support.waiting import until

TARGET_SECONDS = 2.0


def timed(fault: Callable[[], object], shows: Callable[[], object]) -> float:
    began = time.monotonic()
    fault()
    until(shows, pause=0.005)
    return time.monotonic() - began


def refused_file(server: Server, agent: Agent) -> float:
    name = unique("refused")
    agent.write_file(name)
    return timed(agent.reload, lambda: server.findings(kind="service.zombie", subject=name))


def fixed_file(server: Server, agent: Agent) -> float:
    name = unique("fixed")
    agent.write_file(name)
    agent.reload()
    server.finding("service.zombie", subject=name)
    agent.write_file(name, server.token(name))
    return timed(agent.reload, lambda: not server.findings(subject=name))


def failed_check(server: Server, agent: Agent) -> float:
    name = unique("failing")
    token = server.token(name)
    agent.add(name, token)
    server.delete(token)
    return timed(lambda: agent.mark("fail", name, token), lambda: server.check_states(name) == ["critical"])


def deleted_token(server: Server, agent: Agent) -> float:
    name = unique("lapsed")
    token = server.token(name)
    agent.add(name, token)
    return timed(lambda: server.delete(token), lambda: server.findings(kind="service.unauthorized", subject=name))


def revoked_reader(server: Server, agent: Agent) -> float:
    token = server.token(rules=READ_ALL)
    agent.read("catalog/services", token)
    return timed(lambda: server.delete(token), lambda: agent.call("GET", "catalog/services", token).status_code == 403)


FAULTS = {
    "SIGHUP with a refused file, until `service.zombie` is in the API": refused_file,
    "SIGHUP with the file fixed, until the finding resolves": fixed_file,
    "A check fails after its token is deleted, until the catalog shows it": failed_check,
    "A token is deleted, until `service.unauthorized` is in the API": deleted_token,
    "A token is deleted, until an agent refuses its reads": revoked_reader,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    slowest = 0.0
    print("| From a fault to its showing | Median | Slowest |\n|---|---|---|")
    with running_server() as server:
        for title, measure in FAULTS.items():
            agent = server.agent()
            seconds = [measure(server, agent) for _ in range(rounds)]
            slowest = max(slowest, *seconds)
            print(f"| {title} | {statistics.median(seconds) * 1000:.0f} ms | {max(seconds) * 1000:.0f} ms |")
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
