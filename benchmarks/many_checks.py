"""What an agent's checks cost, under a limit of 1,024 open files: 5,000 that pass, and 50 and 500 that flap.

    unshare --map-root-user --net sh -c 'ip link set lo up && .venv/bin/python -m benchmarks.many_checks'

TRIMTAB_TEST_PROGRAMS names the folder of another release's programs. Exits 1 if a healthy check fails or is late, or if
ten times the flapping writes over twenty times as much.
"""

import argparse
import contextlib
import json
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.servers import running_server
from tests.support.fleet import Agent, Server
from tests.support.programs import free_port

FILE_LIMIT = 1024
PATIENCE, STEADY_SECONDS = 60, 30
FLAPS, FLAP_SECONDS = 4, 2.5
MOST_GROWTH = 20
SERVICES_A_FILE = 500


@contextlib.contextmanager
def listening(port: int) -> Iterator[None]:
    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", port), backlog=4096) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield
        listener.shutdown(socket.SHUT_RDWR)


def written_mb(pid: int) -> float:
    return int(re.findall(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[0]) / 1e6


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def agent_with_checks(server: Server, count: int, port: int, interval: str) -> Agent:
    token = server.token(rules='service_prefix "" { policy = "write" }')
    agent = server.new_agent(env={"TRIMTAB_SERVICE_TOKEN": token.secret})
    agent.process.command[:0] = ["prlimit", f"--nofile={FILE_LIMIT}"]
    check = {"tcp": f"127.0.0.1:{port}", "interval": interval}
    services = [{"name": f"{agent.name}-{number}", "port": port, "check": check} for number in range(count)]
    for first in range(0, count, SERVICES_A_FILE):
        (agent.config / f"{first}.json").write_text(json.dumps({"services": services[first : first + SERVICES_A_FILE]}))
    agent.process.start()
    return agent


def passing(server: Server, agent: Agent) -> int:
    return int(server.api("GET", f"services/?host={agent.name}&status=passing&page_size=1")["count"])


def seconds_until_passing(server: Server, agent: Agent, count: int) -> float | None:
    began = time.monotonic()
    while passing(server, agent) < count:
        if time.monotonic() - began > PATIENCE:
            return None
        time.sleep(1)
    return time.monotonic() - began


def healthy(count: int) -> bool:
    with running_server() as server, listening(port := free_port()):
        agent = agent_with_checks(server, count, port, "10s")
        seconds, pid = seconds_until_passing(server, agent, count), agent.process.pid
        before = processor_seconds(pid)
        time.sleep(STEADY_SECONDS)
        share = (processor_seconds(pid) - before) / STEADY_SECONDS
        still_passing, findings = passing(server, agent), server.api("GET", "findings/?page_size=1")["count"]
        print(f"| {count:,} healthy TCP checks, every 10 s | |\n|---|---|")
        print(f"| From the agent's start until all pass | {f'{seconds:.0f} s' if seconds else f'over {PATIENCE} s'} |")
        print(f"| Passing {STEADY_SECONDS} s later | {still_passing:,} |")
        print(f"| Findings, open or resolved | {findings:,} |")
        print(f"| Written by the agent | {written_mb(pid):,.1f} MB |")
        print(f"| The agent's share of a core, in those {STEADY_SECONDS} s | {share:.0%} |\n", flush=True)
        agent.process.kill()
        server.agents.clear()  # its log is no part of the measure
    return seconds is not None and still_passing == count and not findings


def flapping(count: int) -> float:
    with running_server() as server:
        with listening(port := free_port()):
            agent = agent_with_checks(server, count, port, "1s")
            seconds_until_passing(server, agent, count)
        pids = agent.process.pid, server.web.pids[-1]
        before = written_mb(pids[0]), *map(processor_seconds, pids)
        for _ in range(FLAPS):
            time.sleep(FLAP_SECONDS)
            with listening(port):
                time.sleep(FLAP_SECONDS)
        after = written_mb(pids[0]), *map(processor_seconds, pids)
        written, own, web = (later - earlier for earlier, later in zip(before, after, strict=True))
        print(f"| {count} | {written:.2f} MB | {own:.1f} s | {web:.1f} s |", flush=True)
    return written


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checks", type=int, default=5000)
    all_passed = healthy(parser.parse_args().checks)
    print(f"| Checks that fail and recover {FLAPS} times | Written | Agent's processor time | Web process's |")
    print("|---|---|---|---|")
    few, many = flapping(50), flapping(500)
    return int(not all_passed or many > MOST_GROWTH * few)


if __name__ == "__main__":
    sys.exit(main())
