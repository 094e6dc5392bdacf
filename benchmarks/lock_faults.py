"""The lock run: lockers and writers on several agents, while each round does every kind of harm to the holder.

    .venv/bin/python -m benchmarks.lock_faults [--seed N] [--rounds N] [--agents N] [--heartbeat SECONDS] [--workers N]

Exits 1 if the lock ever had two holders, or an acknowledged write or compare-and-set was lost.
"""

import argparse
import random
import sys

from benchmarks.servers import add_workers_option, running_server
from tests.support.lock_run import FAULTS, WIDER_FAULTS, LockRun


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, help="of the faults' order")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--agents", type=int, default=3)
    parser.add_argument("--heartbeat", default="10", metavar="SECONDS")
    add_workers_option(parser)
    arguments = parser.parse_args()
    order, faults = random.Random(arguments.seed), FAULTS + WIDER_FAULTS
    with (
        running_server(arguments.workers, TRIMTAB_HEARTBEAT=arguments.heartbeat) as server,
        LockRun(server, arguments.agents) as run,
    ):
        for _ in range(arguments.rounds):
            for fault in order.sample(faults, len(faults)):
                print(f"{fault:<16} the lock had a holder again after {run.inflict(fault)[1]:.1f} s", flush=True)
        problems, history = run.finish(), run.history
    print(f"{len(history.holds)} holds, {len(history.written)} writes and {len(history.appended)} compare-and-sets.")
    print(*problems or ["The lock never had two holders, and nothing was lost."], sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
