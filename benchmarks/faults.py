"""The fault run: under steady writes, each round kills every part of a production install in a seeded order.

    .venv/bin/python -m benchmarks.faults [--seed N] [--rounds N] [--agents N] [--logs DIR]

Exits 1 if a write or an alert was lost, an instance was built twice, or the fleet did not converge.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cluster import running_cluster
from tests.support.fault_run import FAULTS, WIDER_FAULTS, FaultRun


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--agents", type=int, default=3)
    parser.add_argument("--logs", type=Path, metavar="DIR", help="a new folder, to keep the logs and data in")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_cluster((arguments.logs or Path(scratch)).absolute()) as cluster,
        FaultRun(cluster, arguments.seed, arguments.agents) as run,
    ):
        for _ in range(arguments.rounds):
            for fault in run.in_seeded_order(FAULTS + WIDER_FAULTS):
                print(f"{fault:<13} every writer was acknowledged {run.inflict(fault):.1f} s after its end", flush=True)
        began = time.monotonic()
        problems = run.settle()
        print(f"Settled {time.monotonic() - began:.0f} s after the last write. {len(cluster.mails())} mails came.")
        for writer in run.writers:
            print(f"{writer.name:<13} {writer.acknowledged} of {writer.attempts} writes acknowledged")
    print(*problems or ["Nothing was lost or built twice, and all converged."], sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
