"""The policies that a run can use. All place with the same filters and weighers, and none sees the faults."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from apps.hypervisors.scheduler.dispatch import Build, Refuse, Step, next_step
from apps.hypervisors.scheduler.evidence import builds, canaries, operator, trials
from apps.hypervisors.scheduler.evidence.assessment import health
from apps.hypervisors.scheduler.evidence.points import penalty
from apps.hypervisors.scheduler.evidence.records import Changes, Evidence, Stage, TestBuild
from apps.hypervisors.scheduler.inputs import Advice, Failure, Job, Request
from apps.hypervisors.scheduler.placement import place
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.scheduler.snapshot import Snapshot


class NoPenalty:
    """Retries elsewhere and learns nothing. The other policies override the events that they learn from."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self.snapshot, self.settings = snapshot, settings

    def decide(self, job: Job, request: Request, now: float) -> Step:
        if len(job.failures) >= self.settings.max_attempts:
            return Refuse("Every attempt failed.")
        request = replace(request, tried=frozenset(failure.host for failure in job.failures))
        decision = place(self.snapshot, request, self.settings)
        return Build(decision.winner.host, decision, request) if decision.winner else Refuse("No host fits.", decision)

    def joined(self, host: str) -> None: ...

    def started(self, job: Job, now: float) -> None: ...

    def stalled(self, job: Job, host: str, started: float, now: float) -> None: ...

    def failed(self, job: Job, failure: Failure, now: float) -> None: ...

    def succeeded(self, job: Job, host: str, started: float, now: float) -> None: ...

    def canary_ended(self, host: str, started: float, now: float, passed: bool) -> None: ...

    def start_canaries(self, now: float) -> list[str]:
        return []

    def start_tests(self, published: Collection[str], now: float) -> list[TestBuild]:
        return []

    def test_ended(self, test: TestBuild, now: float, passed: bool) -> None: ...

    def next_beat(self) -> float | None:
        """The earliest time at which a canary or a test build could be due, so that idle seconds can be skipped."""
        return None

    def is_penalised(self, host: str, now: float) -> bool:
        return False

    def is_ejected(self, host: str, now: float) -> bool:
        return False

    def is_shunned(self, host: str, now: float) -> bool:
        return self.is_penalised(host, now)


class NovaPenalty(NoPenalty):
    """Nova's BuildFailureWeigher: failures since the host's last success, times a million. Here it has no lag."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, replace(settings, penalty_weight=1_000_000.0))
        self._failed: Counter[str] = Counter()

    def decide(self, job: Job, request: Request, now: float) -> Step:
        most = max(self._failed.values(), default=1)
        advice = Advice(penalties={host: count / most for host, count in self._failed.items()})
        return super().decide(job, replace(request, advice=advice), now)

    def failed(self, job: Job, failure: Failure, now: float) -> None:
        self._failed[failure.host] += 1

    def succeeded(self, job: Job, host: str, started: float, now: float) -> None:
        del self._failed[host]

    def is_penalised(self, host: str, now: float) -> bool:
        return host in self._failed


class EvidencePolicy(NoPenalty):
    """Trimtab's own, with memory in place of a database."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self.evidence = Evidence()

    def store(self, changes: Changes) -> None:
        self.evidence.store(changes)

    def decide(self, job: Job, request: Request, now: float) -> Step:
        return next_step(self.snapshot, self.evidence, job, request, now, self.settings)

    def joined(self, host: str) -> None:
        self.store(operator.host_joined(host))

    def started(self, job: Job, now: float) -> None:
        self.store(builds.build_started(self.evidence, job, now))

    def stalled(self, job: Job, host: str, started: float, now: float) -> None:
        self.store(builds.build_stalled(self.evidence, job, host, started, now, self.settings))

    def failed(self, job: Job, failure: Failure, now: float) -> None:
        self.store(builds.build_failed(self.evidence, job, failure, now, self.settings))

    def succeeded(self, job: Job, host: str, started: float, now: float) -> None:
        self.store(builds.build_succeeded(self.evidence, job, host, started, now, self.settings))

    def canary_ended(self, host: str, started: float, now: float, passed: bool) -> None:
        self.store(canaries.canary_ended(self.evidence, host, started, now, self.settings, passed=passed))

    def start_canaries(self, now: float) -> list[str]:
        hosts, changes = canaries.start_canaries(self.evidence, self.snapshot.in_service, now, self.settings)
        self.store(changes)
        return hosts

    def start_tests(self, published: Collection[str], now: float) -> list[TestBuild]:
        tests, changes = trials.start_tests(self.evidence, self.snapshot, published, now)
        self.store(changes)
        return tests

    def test_ended(self, test: TestBuild, now: float, passed: bool) -> None:
        result = trials.Result.PASSED if passed else trials.Result.FAILED
        self.store(trials.end_test(self.evidence, test, result, now, self.settings))

    def next_beat(self) -> float | None:
        times = [
            record.next_probe if record.canary_started is None else record.canary_started + self.settings.canary_timeout
            for record in self.evidence.hosts.values()
        ]
        times += [
            record.trial.due
            for record in self.evidence.hosts.values()
            if record.trial and record.trial.running is None and record.stage == Stage.CLEAR
        ]
        return min((each for each in (*times, self.evidence.fleet.next_control) if each is not None), default=None)

    def is_penalised(self, host: str, now: float) -> bool:
        return host in self.evidence.hosts and penalty(self.evidence.hosts[host], now, self.settings) > 0

    def is_ejected(self, host: str, now: float) -> bool:
        return health(self.evidence, host, self.snapshot.in_service, now, self.settings).ejected

    def is_shunned(self, host: str, now: float) -> bool:
        stopped = self.evidence.fleet.outage_since is not None or self.evidence.stage(host) != Stage.CLEAR
        return stopped or self.is_penalised(host, now)


POLICIES: dict[str, type[NoPenalty]] = {"evidence": EvidencePolicy, "nova": NovaPenalty, "none": NoPenalty}
