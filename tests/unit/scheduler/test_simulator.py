import msgspec
import pytest
from msgspec.structs import replace

from apps.hypervisors.scheduler.evidence.records import Evidence
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.simulator.engine import simulate
from apps.hypervisors.simulator.policies import EvidencePolicy, NoPenalty, NovaPenalty
from apps.hypervisors.simulator.reader import shipped
from apps.hypervisors.simulator.scenario import Fault, Scenario
from benchmarks.scheduling_targets import base_cases, fleet_cases, hang_cases, misses

CASES = {case.name: case for case in (*base_cases(), *fleet_cases(), *hang_cases())}
VARIANTS = ["C on 1", "F on 1", "B1 on 2", "A on 3", "K on 40", "B1, hanging", "F, hanging", "L1 on 1", "L3 on 2"]


@pytest.mark.parametrize("name", [*(case.name for case in base_cases()), *VARIANTS])
def test_the_policy_meets_its_targets(name):
    assert misses(CASES[name], [simulate(CASES[name].scenario, 0)]) == []


def test_the_nova_style_penalty_sidelines_nine_healthy_hosts_and_misses_the_targets():
    run = simulate(shipped("A"), 0, NovaPenalty)

    assert (run.wrong, run.attempts) == (9, 9)
    assert len(misses(CASES["A"], [run])) == 3


def test_without_a_penalty_a_broken_host_attracts_most_builds():
    assert simulate(shipped("B1"), 0, NoPenalty).attempts > 400


def test_settings_reach_the_policy():
    scenario = replace(shipped("A"), requests=0)

    assert simulate(replace(scenario, settings=Settings(max_attempts=1)), 0).attempts == 3
    assert simulate(scenario, 0).attempts == 5


def test_a_full_fleet_loses_exactly_what_does_not_fit():
    run = simulate(Scenario(hosts=2, vms=120, requests=30, gap=0), 0)

    assert (run.lost, run.attempts, run.spread) == (14, 0, 0)


def test_a_fleet_that_hangs_for_ever_ends_its_run():
    assert simulate(Scenario(hosts=3, requests=5, faults=(Fault(hang=True),)), 0).lost == 5


def test_a_run_is_the_same_when_its_state_goes_through_json_after_every_event():
    class Stored(EvidencePolicy):
        def store(self, changes):
            super().store(msgspec.json.decode(msgspec.json.encode(changes), type=type(changes)))
            self.evidence = msgspec.json.decode(msgspec.json.encode(self.evidence), type=Evidence)

    faults = (Fault(frozenset({0}), rate=0.6), Fault(start=200, until=300), Fault(rate=0.05, hang=True))
    scenario = replace(shipped("D1"), requests=100, faults=faults)

    assert simulate(scenario, 1, Stored) == simulate(scenario, 1) != replace(simulate(scenario, 2), seed=1)
