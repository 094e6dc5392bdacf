"""The processor time that a server takes while nothing happens: web, worker and beat, with their children.

    .venv/bin/python -m benchmarks.idle [--seconds N] [--agents N]

TRIMTAB_TEST_PROGRAMS=FOLDER runs another release's programs. Exits 1 if the target is missed.
"""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.servers import running_server

MOST_CORES = 0.03
WARM_UP_SECONDS = 12  # for every frequent job to have had its first turns


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    children = [int(child) for thread in threads for child in (thread / "children").read_text().split()]
    process_clock = ~pid << 3 | 2  # as clock_getcpuclockid(3) gives it; /proc counts only hundredths of a second
    return time.clock_gettime(process_clock) + sum(map(cpu_seconds, children))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=40)
    parser.add_argument("--agents", type=int, default=0, help="that send heartbeats; their own time is not counted")
    arguments = parser.parse_args()
    with running_server() as server:
        for _ in range(arguments.agents):
            server.agent()
        pids = {"web": server.web.pid, "worker": server.worker.pid, "beat": server.beat.pid}
        time.sleep(WARM_UP_SECONDS)
        before = {name: cpu_seconds(pid) for name, pid in pids.items()}
        time.sleep(arguments.seconds)
        cores = {name: (cpu_seconds(pid) - before[name]) / arguments.seconds for name, pid in pids.items()}
        assert server.is_healthy("/healthz/full"), "A server that does not watch is not idle."
    print("| Process | Cores |\n|---|---|")
    for name, used in {**cores, "all": sum(cores.values())}.items():
        print(f"| {name} | {used:.3f} |")
    return int(sum(cores.values()) > MOST_CORES)


if __name__ == "__main__":
    sys.exit(main())
