"""Many hosts fall silent together, and then return, while a few others register services.

    .venv/bin/python -m benchmarks.mass_silence [--hosts N]

TRIMTAB_TEST_STACK and TRIMTAB_TEST_PROGRAMS choose the stack and the release. Exits 1 if a registration is refused,
or if the silence has more than one cause.
"""

import argparse
import contextlib
import itertools
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.crowd import Crowd, repeating
from benchmarks.servers import running_server
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.services import LIVENESS_CHECK, Service, ServiceReport

SERVICES_EACH, OTHERS, PATIENCE = 5, 4, 600
OPEN = "FROM findings_finding WHERE state = 'open'"
DOUBTED = f"FROM services_catalogcheck WHERE check_id = '{LIVENESS_CHECK}' AND output NOT LIKE 'Agent alive%'"


class Registrations:
    def __init__(self, crowd: Crowd, hosts: range, proof: str) -> None:
        self._crowd, self._hosts, self._proof, self._numbers = crowd, hosts, proof, itertools.count(1)

    @contextlib.contextmanager
    def going_on(self) -> Iterator[list[tuple[float, bool]]]:
        """Gives the time that each took, and whether it was refused."""
        outcomes: list[tuple[float, bool]] = []
        with contextlib.ExitStack() as stack:
            for host in self._hosts:
                stack.enter_context(repeating(partial(self._register, host, outcomes), 0.5))
                stack.enter_context(repeating(partial(self._crowd.send, host, "heartbeat", {}), 5))
            yield outcomes

    def _register(self, host: int, outcomes: list[tuple[float, bool]]) -> None:
        number, began = next(self._numbers), time.monotonic()
        admission = wire.Admission(ServiceReport(Service("other", "other", port=number), (), self._proof))
        answer = self._crowd.send(host, "sync", wire.Sync(number, admissions=(admission,)))
        outcomes.append((time.monotonic() - began, not answer.is_success or bool(answer.json().get("refusals"))))


def wait_for(crowd: Crowd, count: int) -> None:
    """Until so many hosts have a finding, and are in doubt in the catalog."""
    deadline, counts = time.monotonic() + PATIENCE, (f"{OPEN} AND kind = 'agent.silent'", DOUBTED)
    while (found := [crowd.column(f"SELECT COUNT(*) {rows}")[0] for rows in counts]) != [count, count]:
        assert time.monotonic() < deadline, f"findings and catalog have {found} hosts, not {count}"
        time.sleep(0.5)


def phase(title: str, crowd: Crowd, registrations: Registrations, silent: int) -> bool:
    began = time.monotonic()
    with registrations.going_on() as outcomes, crowd.lock_waits() as waits:
        wait_for(crowd, silent)
    took, refused = time.monotonic() - began, sum(is_refused for _, is_refused in outcomes)
    (causes,) = crowd.column(f'SELECT COUNT(DISTINCT "group") {OPEN}')
    slowest = max((seconds for seconds, _ in outcomes), default=0)
    cells = f"{took:.0f} s | {len(outcomes)} | {refused} | {slowest:.2f} s | {max(waits):.2f} s | {causes}"
    print(f"| {title} | {cells} |", flush=True)
    return not refused and causes <= 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, default=3000, help="that fall silent")
    hosts = parser.parse_args().hosts
    with running_server() as server:
        crowd, names = Crowd(server), [f"service-{number}" for number in range(SERVICES_EACH)]
        proof, others = proof_of(server.token("other", *names).secret), range(hosts, hosts + OTHERS)
        crowd.join(0)
        services = tuple(ServiceReport(Service(name, name), (), proof, "services.json") for name in names)
        crowd.call(0, "sync", wire.Sync(1, full=True, services=services))
        crowd.copy_first(hosts - 1)
        crowd.each(crowd.join, others)
        registrations = Registrations(crowd, others, proof)
        print("| Hosts | Took | Registrations | Refused | Slowest | Longest wait for the lock | Causes |")
        print("|---|---|---|---|---|---|---|")
        met = phase(f"{hosts:,} fall silent", crowd, registrations, hosts)
        with repeating(lambda: crowd.each(crowd.beat, range(hosts)), 4):
            met &= phase("They return", crowd, registrations, 0)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
