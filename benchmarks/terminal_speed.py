"""How long the verbs of a night take, as processes against a real server: with one host, and with many findings.

    .venv/bin/python -m benchmarks.terminal_speed [--findings N] [--rounds N]

A verb's start is the time until the server has its first request. Exits 1 if one starts slower than the target.
"""

import argparse
import resource
import socket
import statistics
import subprocess
import sys
import time

from benchmarks.servers import running_server
from tests.support.fleet import TRIMTAB

TARGET_SECONDS = 0.3
VERBS = (
    "status",
    "host web-1",
    "ack 1",
    "cure 1 approve",
    "silence add web-1",
    "maintenance end web-1",
    "env rollback prod",
    "env promote prod 0000000",
)
# Each is a cause of its own, which is the worst case. No job judges this scope, so they stay open.
FILL = """
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place
def zombie(n):
    said = f"api-{n} on web-{n} is not in the catalog: its token lacks service:write.", "Give its token that right."
    return Observation(Kind.SERVICE_ZOMBIE, Place(f"web-{n}"), f"api-{n}", *said, Cause(str(n)))
report("benchmark", map(zombie, range(%d)))
"""


def start_of(verb: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        env = {"TRIMTAB_URL": f"http://127.0.0.1:{listener.getsockname()[1]}", "TRIMTAB_TOKEN": "token"}
        began, nowhere = time.perf_counter(), subprocess.DEVNULL
        with subprocess.Popen([TRIMTAB, *verb.split()], env=env, stdout=nowhere, stderr=nowhere), listener.accept()[0]:
            return time.perf_counter() - began


def whole_run(verb: str, env: dict[str, str]) -> float:
    began = time.perf_counter()
    done = subprocess.run([TRIMTAB, *verb.split()], env=env, capture_output=True, text=True)
    assert done.returncode in (0, 2), done
    assert not done.stderr, done
    return time.perf_counter() - began


def children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--findings", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=7, help="each figure is the median of this many runs")
    arguments = parser.parse_args()
    rounds, starts = range(arguments.rounds), []
    print("| Verb | Start, s | Processor, s |\n|---|---|---|")
    for verb in VERBS:
        used = children_cpu()
        starts.append(statistics.median(start_of(verb) for _ in rounds))
        print(f"| `{verb}` | {starts[-1]:.2f} | {(children_cpu() - used) / len(rounds):.2f} |", flush=True)
    print("\n| Verb | Open findings | Whole run, s |\n|---|---|---|")
    with running_server() as server:
        server.agent(name="web-1")
        env = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret}
        for count in (0, arguments.findings):
            filling = server.process("manage", "shell", "-c", FILL % count).start()
            assert filling.wait() == 0, filling.output()
            for verb in ("status", "status --json", "host web-1"):
                print(f"| `{verb}` | {count:,} | {statistics.median(whole_run(verb, env) for _ in rounds):.2f} |")
    return int(max(starts) > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
