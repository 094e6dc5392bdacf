"""trimtab simulate. It reads the files that it is given, and touches nothing else."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from apps.hypervisors.simulator.engine import simulate
from apps.hypervisors.simulator.policies import POLICIES
from apps.hypervisors.simulator.reader import read_scenario, read_settings, shipped, shipped_names
from apps.hypervisors.simulator.scenario import Scenario
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.terminal.errors import CommandFailed

Parsed = TypeVar("Parsed")

_MEASURES = {
    "wrong": "healthy hosts penalised",
    "attempts": "failed builds",
    "lost": "valid requests lost",
    "spread": "spread, in VMs",
    "ejected": "hosts ejected",
    "canaries": "canaries sent",
}


def list_scenarios() -> None:
    for name in shipped_names():
        print(f"{name:4}{shipped(name).about}")


def load(source: str, settings_file: str | None) -> Scenario:
    if source.upper() in shipped_names() and not Path(source).is_file():
        scenario = shipped(source.upper())
    else:
        scenario = _read(source, read_scenario, " For the shipped scenarios, see --list.")
    if settings_file is None:
        return scenario
    settings = _read(settings_file, partial(read_settings, base=scenario.settings))
    return msgspec.structs.replace(scenario, settings=settings)


def report(scenario: Scenario, seeds: int, policy: str | None, *, as_json: bool) -> None:
    policies = [policy] if policy else ["evidence"] if as_json else list(POLICIES)
    runs = {name: [simulate(scenario, seed, POLICIES[name]) for seed in range(seeds)] for name in policies}
    if as_json:
        print(msgspec.json.encode({"runs": runs[policies[0]]}).decode())
        return
    if scenario.about:
        print(scenario.about)
    print(f"{f'Mean (worst) of {seeds}':26}" + "".join(f"{name:>16}" for name in runs))
    for measure, title in _MEASURES.items():
        columns = [[getattr(run, measure) for run in results] for results in runs.values()]
        print(f"{title:26}" + "".join(f"{f'{statistics.fmean(each):.1f} ({max(each)})':>16}" for each in columns))


def _read(path: str, parse: Callable[[bytes], Parsed], hint: str = "") -> Parsed:
    try:
        with Path(path).open("rb") as file:
            return parse(file.read(MAX_DOCUMENT_BYTES + 1))
    except OSError as error:
        raise CommandFailed(f"Cannot read {path}: {error.strerror}.{hint}") from None
    except BadInput as error:
        raise CommandFailed(f"{path}: {error}") from None
