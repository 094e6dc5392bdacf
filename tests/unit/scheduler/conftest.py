import msgspec
import pytest

from apps.hypervisors.scheduler.dispatch import next_step
from apps.hypervisors.scheduler.evidence import builds, canaries
from apps.hypervisors.scheduler.evidence.assessment import advise, health
from apps.hypervisors.scheduler.evidence.records import Evidence
from apps.hypervisors.scheduler.inputs import Failure, Host, Job, Request, Resources
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.scheduler.snapshot import Snapshot


class Fleet:
    """Hosts named by single letters. Every event checks that its handler is pure, and stores through JSON."""

    def __init__(self, names="abcd", **settings):
        self.snapshot = Snapshot(Host(name, Resources(8, 8192, 100)) for name in names)
        self.settings, self.evidence, self.now = Settings(**settings), Evidence(), 1000.0
        self.failing = set()  # where canaries fail
        self.canaries = []
        self._stored = msgspec.json.encode(self.evidence)

    def store(self, changes):
        assert msgspec.json.encode(self.evidence) == self._stored
        self.evidence.store(changes)
        self._stored = msgspec.json.encode(self.evidence)
        self.evidence = msgspec.json.decode(self._stored, type=Evidence)

    def job(self, tenant="t", image="i", published=True):
        return Job(tenant, image, published, self.now)

    def fail(self, host, job=None, **fields):
        job, failure = job or self.job(), Failure(host, self.now, self.now, **fields)
        self.store(builds.build_failed(self.evidence, job, failure, self.now, self.settings))
        return msgspec.structs.replace(job, failures=(*job.failures, failure))

    def boot(self, host, job=None):
        self.store(builds.build_succeeded(self.evidence, job or self.job(), host, self.now, self.now, self.settings))

    def beat(self):
        hosts, changes = canaries.start_canaries(self.evidence, self.snapshot.in_service, self.now, self.settings)
        self.store(changes)
        self.canaries += hosts
        return hosts

    def answer(self, host, started, passed):
        result = {"passed": passed, "reason": "" if passed else "Permission denied"}
        self.store(canaries.canary_ended(self.evidence, host, started, self.now, self.settings, **result))

    def run(self, seconds):
        """Each canary takes a second."""
        for _ in range(seconds):
            hosts = self.beat()
            self.now += 1
            for host in hosts:
                self.answer(host, self.now - 1, host not in self.failing)

    def convict(self, host):
        self.failing.add(host)
        self.fail(host)
        self.run(3)

    def health(self, host, later=0):
        return health(self.evidence, host, self.snapshot.in_service, self.now + later, self.settings)

    def advice(self, job=None):
        return advise(self.evidence, job or self.job(), self.snapshot.in_service, self.now, self.settings)

    def step(self, job=None):
        request = Request(Resources(1, 512, 1))
        return next_step(self.snapshot, self.evidence, job or self.job(), request, self.now, self.settings)


@pytest.fixture
def fleet():
    return Fleet()


@pytest.fixture
def make_fleet():
    return Fleet
