"""One run: plays the part of the workers, the database and the hosts."""

import heapq
import math
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from itertools import count
from random import Random

from msgspec.structs import replace

from apps.hypervisors.scheduler.dispatch import Build, Wait
from apps.hypervisors.scheduler.evidence.records import TestBuild
from apps.hypervisors.scheduler.inputs import Failure, Host, Resources
from apps.hypervisors.scheduler.snapshot import Snapshot
from apps.hypervisors.simulator.policies import EvidencePolicy, NoPenalty
from apps.hypervisors.simulator.scenario import Scenario
from apps.hypervisors.simulator.scorecard import Result, Scorecard
from apps.hypervisors.simulator.workload import VM, Order, host_name, image_name, make_orders

_ASK_AGAIN = 2.0


class _Fate(Enum):
    BOOTS = auto()
    FAILS = auto()
    HANGS = auto()


def simulate(scenario: Scenario, seed: int, policy: type[NoPenalty] = EvidencePolicy) -> Result:
    return _Run(scenario, seed, policy).play()


class _Run:
    def __init__(self, scenario: Scenario, seed: int, policy: type[NoPenalty]) -> None:
        self._scenario, self._settings, self._seed = scenario, scenario.settings, seed
        self._random = Random(f"hosts {seed}")
        self._now = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._sequence = count()
        self._beat_at = math.inf
        self._open = 0

        numbers = range(scenario.hosts)
        self._numbers = {host_name(host): host for host in numbers}
        self._vms = [0 if host in scenario.empty else scenario.vms for host in numbers]
        self._building = [0] * scenario.hosts
        self._capacity = Resources(64 * scenario.host_size, 262_144 * scenario.host_size, 4096 * scenario.host_size)
        self._snapshot = Snapshot(self._host(host) for host in self._random.sample(numbers, scenario.hosts))
        self._policy = policy(self._snapshot, scenario.settings)
        self._card = Scorecard(scenario, self._policy)
        self._probed: set[int] = set()
        self._published = {} if scenario.private else {image_name(image): image for image in range(scenario.images)}

    def play(self) -> Result:
        for host in sorted(self._scenario.new):
            self._policy.joined(host_name(host))
        for order in make_orders(self._scenario, self._seed):
            self._open += 1
            self._at(order.job.created, partial(self._dispatch, order))
        if self._card.repaired_at is not None:
            self._at(self._card.repaired_at, lambda: self._card.inspect((), self._now))
        while self._open:
            self._now, _, action = heapq.heappop(self._events)
            action()
        return self._card.result(self._seed, self._vms, self._now)

    def _at(self, when: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (when, next(self._sequence), action))

    def _host(self, host: int) -> Host:
        name, claims = host_name(host), self._vms[host] + self._building[host]
        used = Resources(VM.vcpus * claims, VM.memory_mb * claims, VM.disk_gb * claims)
        return Host(name, self._capacity, used, self._building[host], labels={"name": name})

    def _claim(self, host: int, builds: int) -> None:
        self._building[host] += builds
        self._snapshot.put(self._host(host))

    def _fate(self, host: int, image: int | None, *, is_canary: bool = False) -> _Fate:
        """Fixed when a build starts. An image that is not one of the scenario's has no number."""
        for fault in self._scenario.faults:
            spared = (is_canary and fault.spares_canaries) or (fault.images is not None and image not in fault.images)
            in_force = fault.covers(host) and fault.start <= self._now < fault.until
            if in_force and not spared and self._random.random() < fault.rate:
                return _Fate.HANGS if fault.hang else _Fate.FAILS
        return _Fate.BOOTS

    def _duration(self, fate: _Fate) -> float:
        usual = self._scenario.build_time if fate == _Fate.BOOTS else self._scenario.failure_time
        return math.inf if fate == _Fate.HANGS else self._about(usual)

    def _about(self, seconds: float) -> float:
        return seconds * self._random.uniform(0.8, 1.2)

    def _dispatch(self, order: Order) -> None:
        step = self._policy.decide(order.job, order.request, self._now)
        if isinstance(step, Build):
            self._build(order, self._numbers[step.host])
        elif isinstance(step, Wait):
            self._at(self._now + _ASK_AGAIN, partial(self._dispatch, order))
        else:
            self._open -= 1
            self._card.lost += order.abuse is None

    def _build(self, order: Order, host: int) -> None:
        self._claim(host, +1)
        self._policy.started(order.job, self._now)
        fate, abuse = self._fate(host, order.image), order.abuse
        if fate == _Fate.BOOTS and abuse and (abuse.fails_on is None or host in abuse.fails_on):
            fate = _Fate.FAILS
        takes = self._duration(fate)
        ends_after = min(takes, self._settings.build_timeout)
        if ends_after > self._settings.build_stall:
            self._at(self._now + self._settings.build_stall, partial(self._stalled, order, host, self._now))
        ending = self._booted if fate == _Fate.BOOTS and takes == ends_after else self._failed
        self._at(self._now + ends_after, partial(ending, order, host, self._now))

    def _stalled(self, order: Order, host: int, started: float) -> None:
        self._policy.stalled(order.job, host_name(host), started, self._now)
        self._after_event([host])

    def _booted(self, order: Order, host: int, started: float) -> None:
        self._open -= 1
        if order.abuse is None:
            self._vms[host] += 1
            self._card.booted(host, started, self._now)
        self._claim(host, -1)
        self._policy.succeeded(order.job, host_name(host), started, self._now)
        self._after_event([])

    def _failed(self, order: Order, host: int, started: float) -> None:
        self._card.attempts += 1
        self._claim(host, -1)
        failure = Failure(host_name(host), started, self._now)
        self._policy.failed(order.job, failure, self._now)
        order.job = replace(order.job, failures=(*order.job.failures, failure))
        self._after_event([host])
        self._dispatch(order)

    def _after_event(self, hosts: list[int] | set[int]) -> None:
        self._card.inspect(hosts, self._now)
        due = self._policy.next_beat()
        if due is not None:
            # The server's beat comes on whole seconds.
            when = max(math.ceil(due), math.floor(self._now) + 1)
            if when < self._beat_at:
                self._beat_at = when
                self._at(when, self._beat)

    def _beat(self) -> None:
        if self._now != self._beat_at:  # an earlier beat took its place
            return
        self._beat_at = math.inf
        for name in self._policy.start_canaries(self._now):
            self._send_canary(self._numbers[name])
        for test in self._policy.start_tests(self._published, self._now):
            self._send_test(test)
        self._after_event(self._probed)

    def _send_test(self, test: TestBuild) -> None:
        self._card.tests += 1
        fate = self._fate(self._numbers[test.host], self._published.get(test.image), is_canary=test.is_canary)
        takes, most = self._duration(fate), self._settings.build_timeout
        self._at(self._now + min(takes, most), partial(self._test_ended, test, fate == _Fate.BOOTS and takes <= most))

    def _test_ended(self, test: TestBuild, passed: bool) -> None:
        self._policy.test_ended(test, self._now, passed)
        self._after_event([self._numbers[test.suspect]])

    def _send_canary(self, host: int) -> None:
        self._card.canaries += 1
        self._probed.add(host)
        fate, scenario = self._fate(host, None, is_canary=True), self._scenario
        if fate != _Fate.HANGS:
            passed = fate == _Fate.BOOTS
            takes = self._about(scenario.canary_time if passed else max(scenario.canary_time, scenario.failure_time))
            self._at(self._now + takes, partial(self._canary_ended, host, self._now, passed))

    def _canary_ended(self, host: int, started: float, passed: bool) -> None:
        self._policy.canary_ended(host_name(host), started, self._now, passed)
        self._after_event(self._probed)
