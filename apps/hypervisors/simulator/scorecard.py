"""Judges a run against the truth."""

from collections.abc import Iterable

from msgspec import Struct

from apps.hypervisors.simulator.policies import NoPenalty
from apps.hypervisors.simulator.scenario import Scenario
from apps.hypervisors.simulator.workload import host_name


class Result(Struct, frozen=True):
    seed: int
    wrong: int  # healthy hosts that were ever penalised
    attempts: int  # failed builds, abusive ones included
    lost: int  # valid requests that failed in the end
    spread: int  # most minus fewest VMs, on the hosts that are healthy at the end
    ejected: int  # hosts that were ever ejected
    canaries: int
    tests: int  # test builds, with their controls
    missed: int  # hosts with a fault of their own at the end that are not penalised then
    # Seconds from the end of the last fault that ends. None if there is none, or the run ended first.
    cleared: float | None  # until none of its hosts is penalised, held or waiting out an outage
    recovery: float | None  # until each of its hosts has booted a tenant's VM


class Scorecard:
    def __init__(self, scenario: Scenario, policy: NoPenalty) -> None:
        self._scenario, self._policy = scenario, policy
        self.attempts = self.lost = self.canaries = self.tests = 0
        self._wrong: set[int] = set()
        self._ejected: set[int] = set()
        ending = [fault for fault in scenario.faults if fault.until != float("inf")]
        last = max(ending, key=lambda fault: fault.until, default=None)
        self.repaired_at = last.until if last else None
        self._shunned = {host for host in range(scenario.hosts) if last and last.covers(host)}
        self._idle = set(self._shunned)
        self._cleared: float | None = None
        self._recovery: float | None = None

    def inspect(self, hosts: Iterable[int], now: float) -> None:
        """After each event, with the hosts whose health it could have lowered."""
        for host in hosts:
            if self._policy.is_penalised(host_name(host), now):
                if not any(fault.start <= now for fault in self._scenario.faults_of(host)):
                    self._wrong.add(host)
                if host not in self._ejected and self._policy.is_ejected(host_name(host), now):
                    self._ejected.add(host)
        if self._shunned and self.repaired_at is not None and now >= self.repaired_at:
            self._shunned = {host for host in self._shunned if self._policy.is_shunned(host_name(host), now)}
            if not self._shunned:
                self._cleared = round(now - self.repaired_at, 1)

    def booted(self, host: int, started: float, now: float) -> None:
        if host in self._idle and self.repaired_at is not None and started >= self.repaired_at:
            self._idle.remove(host)
            if not self._idle:
                self._recovery = round(now - self.repaired_at, 1)

    def result(self, seed: int, vms: list[int], now: float) -> Result:
        faulty = {
            host
            for host in range(len(vms))
            if any(fault.start <= now < fault.until for fault in self._scenario.faults_of(host))
        }
        healthy = [count for host, count in enumerate(vms) if host not in faulty]
        return Result(
            seed=seed,
            wrong=len(self._wrong),
            attempts=self.attempts,
            lost=self.lost,
            spread=max(healthy, default=0) - min(healthy, default=0),
            ejected=len(self._ejected),
            canaries=self.canaries,
            tests=self.tests,
            missed=sum(not self._policy.is_penalised(host_name(host), now) for host in faulty),
            cleared=self._cleared,
            recovery=self._recovery,
        )
