"""Holds the evidence policy to its targets, in simulation, beside a Nova-style penalty and no penalty.

    .venv/bin/python -m benchmarks.scheduling [--seeds N] [--variant-seeds N] [--first-seed N] [PART ...]

The parts are base, fleets and hangs. Prints Markdown tables, and exits 1 if a target is missed.
"""

import argparse
import statistics
import sys

from apps.hypervisors.simulator.engine import simulate
from apps.hypervisors.simulator.policies import POLICIES
from apps.hypervisors.simulator.scorecard import Result
from benchmarks.scheduling_targets import Case, base_cases, fleet_cases, hang_cases, misses

PARTS = {"base": base_cases, "fleets": fleet_cases, "hangs": hang_cases}
MEASURES = ("wrong", "attempts", "lost", "spread")


def run_part(cases: list[Case], policies: list[str], seeds: range) -> list[str]:
    print(f"\nSeeds {seeds[0]}-{seeds[-1]}. Means: {' / '.join(policies)}. Worst: the evidence policy's.\n")
    print("| Scenario | Wrong | Attempts | Lost | Spread | Canaries | Tests | Worst of the four | Slowest return |")
    print("|---|---|---|---|---|---|---|---|---|")
    missed = []
    for case in cases:
        runs = {name: [simulate(case.scenario, seed, POLICIES[name]) for seed in seeds] for name in policies}
        own = runs["evidence"]
        means = [" / ".join(_mean(results, measure) for results in runs.values()) for measure in MEASURES]
        worst = ", ".join(str(max(getattr(run, measure) for run in own)) for measure in MEASURES)
        probes = _mean(own, "canaries"), _mean(own, "tests")
        returns = [measure for measure in ("recovery", "cleared") if measure in case.limits]
        slowest = " / ".join(_slowest(results, measure) for measure in returns for results in runs.values())
        print(f"| {' | '.join([case.name, *means, *probes, worst, slowest])} |", flush=True)
        missed += misses(case, own)
    return missed


def _mean(runs: list[Result], measure: str) -> str:
    mean = statistics.fmean(getattr(run, measure) for run in runs)
    return f"{round(mean, 2 if mean < 1 else 1 if mean < 10 else 0):g}"


def _slowest(runs: list[Result], measure: str) -> str:
    seconds = [getattr(run, measure) for run in runs]
    return f"never in {seconds.count(None)}" if None in seconds else f"{max(seconds):.0f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--seeds", type=int, default=50, help="for the shipped scenarios")
    parser.add_argument("--variant-seeds", type=int, default=10, help="for other fleet sizes and hung builds")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-baselines", action="store_true")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help='such as K, or "C on 2"')
    arguments = parser.parse_args()
    if set(arguments.parts) - set(PARTS) or min(arguments.seeds, arguments.variant_seeds) < 1:
        parser.error(f"the parts are {', '.join(PARTS)}, and there must be at least one seed")
    known = {case.name for part in arguments.parts or PARTS for case in PARTS[part]()}
    if unknown := set(arguments.only) - known:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    missed = []
    for part in arguments.parts or PARTS:
        count = arguments.seeds if part == "base" else arguments.variant_seeds
        policies = ["evidence"] if arguments.no_baselines or part == "fleets" else ["nova", "none", "evidence"]
        if cases := [case for case in PARTS[part]() if case.name in arguments.only or not arguments.only]:
            missed += run_part(cases, policies, range(arguments.first_seed, arguments.first_seed + count))
    print("", *(f"MISSED {miss}" for miss in missed), f"{len(missed)} targets missed.", sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
