"""The promise run: breaks hosts, services, files and hypervisors while it disturbs Trimtab. It needs root.

    .venv/bin/python -m benchmarks.promise [--stack NAME] [--seed N] [--only DISTURBANCE ...] [--logs DIR]

Exits 1 if a fault was missed, or a finding was about something that was well.
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

from tests.support.promise.disturbances import DISTURBANCES
from tests.support.promise.hosts import running_fleet
from tests.support.promise.installs import STACKS
from tests.support.promise.run import PromiseRun


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stack", choices=STACKS, default="embedded")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=DISTURBANCES, default=list(DISTURBANCES))
    parser.add_argument("--logs", type=Path, metavar="DIR", help="a new folder, to keep the logs in")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        STACKS[arguments.stack]((arguments.logs or Path(scratch)).absolute()) as install,
        running_fleet(install.server) as (hosts, image),
    ):
        score = PromiseRun(install, hosts, image, arguments.seed, functools.partial(print, flush=True)).play(
            arguments.only
        )
        print(*(f"Missed  {each}" for each in score.missed), *(f"False   {each}" for each in score.false), sep="\n")
        print(f"{score.faults} faults: {len(score.missed)} missed, {len(score.false)} false findings.")
    return int(bool(score.missed or score.false))


if __name__ == "__main__":
    sys.exit(main())
