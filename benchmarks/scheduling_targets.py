"""What the evidence policy must achieve in each scenario, and how that carries over to other fleets and to hangs."""

import math
import statistics
from typing import NamedTuple

from msgspec.structs import replace

from apps.hypervisors.simulator.engine import simulate
from apps.hypervisors.simulator.policies import NovaPenalty
from apps.hypervisors.simulator.reader import shipped, shipped_names
from apps.hypervisors.simulator.scenario import Scenario
from apps.hypervisors.simulator.scorecard import Result

FLEETS = (1, 2, 3, 40, 200)
BASE_FLEET = 12
ATTEMPTS = {"A": 6, "B1": 2, "B2": 3, "B3": 10, "C": 2, "E": 20, "F": 20, "G": 25, "H": 2, "J": 20, "J2": 20, "K": 25}
ATTEMPTS |= {"L1": 10, "L2": 10, "L3": 10, "L4": 10, "M2": 30}
MUST_BE_FOUND = ("B1", "B2", "B3", "H", "J", "J2", "L1", "L2", "L3")
RECOVERY = {"C": 180, "F": 60}
HALF_THE_FLEET = ("G", "K", "M2")
ONE_HOST_CAN_SERVE = ("A", "C", "D1", "D2", "F", "I")  # in the others, that host is the broken one or the victim
STEERED_OFF_A_HEALTHY_HOST = ("C", "D2", "D3", "G", "I", "L4", "M1")  # and a large host is slow to catch up
MOSTLY_STEERED = ("D4", "M2")  # marks keep half of all requests, or more, off some hosts
CAN_HANG = ("B1", "B2", "B3", "C", "E", "F", "G", "H", "I", "J", "K", "L1")


class Case(NamedTuple):
    name: str
    scenario: Scenario
    limits: dict[str, float]  # the most in any one run, but for "mean wrong"


def base_cases() -> list[Case]:
    return [Case(name, shipped(name), _limits(name)) for name in shipped_names()]


def fleet_cases() -> list[Case]:
    return [_resized(name, hosts) for hosts in FLEETS for name in shipped_names()]


def hang_cases() -> list[Case]:
    return [_hanging(name) for name in CAN_HANG]


def misses(case: Case, runs: list[Result]) -> list[str]:
    found = []
    for measure, limit in case.limits.items():
        if measure == "mean wrong":
            if (mean := statistics.fmean(run.wrong for run in runs)) > limit:
                found.append(f"{case.name}: mean wrong is {mean:.2f}, over {limit:g}")
            continue
        values = [_value(case, run, measure) for run in runs]
        if over := sum(value > limit for value in values):
            found.append(f"{case.name}: {measure} over {limit:g} in {over} of {len(runs)} runs, at worst {max(values)}")
    return found


def _value(case: Case, run: Result, measure: str) -> float:
    if measure == "attempts beyond Nova's":
        return run.attempts - simulate(case.scenario, run.seed, NovaPenalty).attempts
    value = getattr(run, measure)
    return math.inf if value is None else value


def _limits(name: str) -> dict[str, float]:
    limits: dict[str, float] = {"lost": 3 if name in ("G", "I", "K", "M2") else 0}
    limits |= {"mean wrong": 0.1} if name == "I" else {"wrong": 0}
    if name not in MOSTLY_STEERED:
        limits["spread"] = 5
    if name in MUST_BE_FOUND:
        limits["missed"] = 0
    if name in ATTEMPTS:
        limits["attempts"] = ATTEMPTS[name]
    if name in RECOVERY:
        limits["recovery"] = RECOVERY[name]
    return limits


def _resized(name: str, hosts: int) -> Case:
    """The same load. A small fleet gets larger hosts, so that it is never simply full."""
    scenario, limits = shipped(name), _limits(name)
    size = BASE_FLEET if hosts < BASE_FLEET else 1
    scenario = replace(scenario, hosts=hosts, host_size=size, vms=scenario.vms * size)
    if name in STEERED_OFF_A_HEALTHY_HOST:
        limits["spread"] *= size  # the same share of a host
    if name == "B3" and hosts < BASE_FLEET:
        # Until its first failure comes back, no policy can deny the broken host its share of the burst. So it must
        # match the Nova-style penalty, which shuns the host from that moment.
        limits["attempts beyond Nova's"] = 0
        del limits["attempts"]
    if name in HALF_THE_FLEET:
        half = frozenset(range(max(hosts // 2, 1)))
        scenario = replace(scenario, faults=tuple(replace(fault, hosts=half) for fault in scenario.faults))
        limits["attempts"] *= max(hosts / BASE_FLEET, 1)  # each bad host has to be found
    if name in RECOVERY and hosts > BASE_FLEET:
        limits["cleared"] = limits.pop("recovery")  # too few requests arrive to reach every host in that time
    if hosts == 1 and name not in ONE_HOST_CAN_SERVE:
        kept = ("wrong", "missed") if name.startswith("L") else ("wrong",)
        limits = {measure: limit for measure, limit in limits.items() if measure in kept}
    return Case(f"{name} on {hosts}", scenario, limits)


def _hanging(name: str) -> Case:
    """The same faults, but a build or canary that meets one never answers."""
    scenario, limits = shipped(name), _limits(name)
    scenario = replace(scenario, faults=tuple(replace(fault, hang=True) for fault in scenario.faults))
    if name == "F":
        # Requests keep coming until a build has stalled and then a canary has timed out.
        limits["attempts"] += (scenario.settings.build_stall + scenario.settings.canary_timeout) / scenario.gap
    return Case(f"{name}, hanging", scenario, limits)
