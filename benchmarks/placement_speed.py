"""The time for one explained decision, beside Nova's real filters and weighers in the same process.

    python3 -m venv /tmp/nova && /tmp/nova/bin/pip install nova numpy msgspec
    /tmp/nova/bin/python -m benchmarks.placement_speed

Exits 1 if a decision is not 50 times faster than Nova's.
"""

import logging
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from random import Random

import msgspec

from apps.hypervisors.scheduler.dispatch import Build, next_step
from apps.hypervisors.scheduler.evidence.builds import build_failed, build_succeeded
from apps.hypervisors.scheduler.evidence.records import Evidence
from apps.hypervisors.scheduler.inputs import Failure, Group, GroupRule, Host, Job, Request, Resources
from apps.hypervisors.scheduler.placement import place
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.scheduler.snapshot import Snapshot
from benchmarks.nova_scheduler import nova_decider

TARGET = 50
FLEETS = (1000, 10_000)
ROUNDS = 7
SIZE = Resources(1, 2048, 20)
SETTINGS = Settings()
NOVA = "Nova: filter and weigh"
HELD_TO_TARGET = ("Decision, as JSON", "The same with every filter, and evidence on 5% of hosts")


def make_hosts(count: int) -> list[Host]:
    """All have room, because Nova's Placement would have removed the full ones before its filters ran."""
    random, hosts = Random(1), []
    for number in range(count):
        vms = random.randrange(100)
        host = Host(
            f"host-{number}",
            capacity=Resources(64, 262_144, 4096),
            used=Resources(vms, vms * 2048, vms * 20),
            building=random.randrange(3),
            alive=number % 200 != 1,
            maintenance=number % 200 == 2,
            environment="staging" if number % 10 == 3 else "production",
            labels={"disk": "ssd" if number % 4 else "hdd", "rack": str(number // 40)},
        )
        hosts.append(host)
    return hosts


def make_evidence(hosts: list[Host]) -> Evidence:
    """Three tenants have failed on one host in twenty."""
    evidence = Evidence()
    for host in hosts[10::20]:
        for witness in range(3):
            failure = Failure(host.name, 0, 2)
            job = Job(f"tenant-{witness}", f"image-{witness}", True, 0, (failure,))
            evidence.store(build_failed(evidence, job, failure, 2, SETTINGS))
            evidence.store(build_succeeded(evidence, job, hosts[0].name, 2, 12, SETTINGS))
    return evidence


def make_work(count: int) -> dict[str, Callable[[], object]]:
    hosts = make_hosts(count)
    snapshot, evidence, job = Snapshot(hosts), make_evidence(hosts), Job("tenant-0", "image-0", True, 20)
    group = Group("web", GroupRule.ANTI_AFFINITY, frozenset(host.name for host in hosts[:20]))
    plain, demanding = Request(SIZE), Request(Resources(8, 131_072, 200), "production", {"disk": "ssd"}, (group,))
    nova = nova_decider(hosts, SIZE)
    if len(nova()) != place(snapshot, plain, SETTINGS).eligible:
        raise SystemExit("The two schedulers do not agree on which hosts are eligible.")

    def dispatch() -> bytes:
        step = next_step(snapshot, evidence, job, demanding, 20, SETTINGS)
        assert isinstance(step, Build)
        return msgspec.json.encode(step.decision)

    return {
        NOVA: nova,
        HELD_TO_TARGET[0]: lambda: msgspec.json.encode(place(snapshot, plain, SETTINGS)),
        HELD_TO_TARGET[1]: dispatch,
        "Build a snapshot from `Host` values": lambda: Snapshot(hosts),
        "Build a snapshot and decide": lambda: msgspec.json.encode(place(Snapshot(hosts), plain, SETTINGS)),
        "Update one host in a snapshot": lambda: snapshot.put(hosts[0]),
    }


def measure(work: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Median CPU milliseconds. The rows take turns, so that a busy machine slows them alike."""
    samples: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(ROUNDS):
        for name, action in work.items():
            for _ in range(1 if name == NOVA else 9):
                began = time.process_time()
                action()
                samples[name].append((time.process_time() - began) * 1000)
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> int:
    logging.disable(logging.WARNING)  # Nova warns of each silent host
    columns = [measure(make_work(count)) for count in FLEETS]
    print(f"nova {version('nova')}, numpy {version('numpy')}\n")
    print(f"| Median CPU time | {' | '.join(f'{count:,} hosts' for count in FLEETS)} |\n|---|---|---|")
    for name in columns[0]:
        compared = name in HELD_TO_TARGET or "decide" in name
        cells = [
            f"{float(f'{each[name]:.3g}'):g} ms" + (f" ({each[NOVA] / each[name]:.0f}x)" if compared else "")
            for each in columns
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    return 1 if any(each[NOVA] / each[name] < TARGET for each in columns for name in HELD_TO_TARGET) else 0


if __name__ == "__main__":
    sys.exit(main())
