"""The policy's state. Each record is bounded and fits one row; a subject with nothing to remember has none."""

from copy import copy
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct, field

from apps.hypervisors.scheduler.inputs import Failure

REMEMBERED = 32  # the most items in any list of a record
OWN_IMAGE = "Trimtab's own image"  # the canary's


class Stage(StrEnum):
    """A host is broken only after its canary fails, one elsewhere passes, and its own fails again."""

    CLEAR = "clear"
    TESTING = "testing"
    AWAITING_CONTROL = "awaiting_control"
    CONFIRMING = "confirming"
    BROKEN = "broken"


class Point(Struct, frozen=True):
    """A failure that something else has shown to be this host's: a test build's, or without an image, a canary's."""

    at: float
    weight: float  # as of `at`
    reason: str
    tenant: str | None = None  # only in a point that release 1 stored
    image: str | None = None
    date: float = 0.0  # as a note's


class Mark(Struct, frozen=True):
    """Steers an image off a host: for one tenant, or for all once a second has met the same failure."""

    image: str
    tenant: str | None
    since: float
    until: float


class Stall(Struct, frozen=True):
    """A build that is past `build_stall` and still in flight."""

    image: str
    started: float
    until: float  # when it is given up; one that is cancelled has no other end


class Note(Struct, frozen=True):
    at: float
    text: str
    date: float = 0.0  # a Unix time, for people; it is set when the record is stored


class TestBuild(Struct, frozen=True):
    """A small guest with no user data. It is built paused, and discarded."""

    suspect: str
    host: str
    image: str
    link: str | None
    started: float
    is_control: bool = False
    is_last_resort: bool = False  # with no other host to compare, its control is a canary on the same one

    @property
    def is_canary(self) -> bool:
        return self.is_control and self.is_last_resort


class Trial(Struct, frozen=True, omit_defaults=True):
    """A series of test builds on a host, one at a time."""

    due: float
    link: str | None = None  # of the build that opened it
    passes: int = 0  # in a row
    failed: tuple[str, ...] = ()  # the image of each failure that counted
    set_aside: tuple[str, ...] = ()  # images that failed their control too, or do not fit
    running: TestBuild | None = None
    unconfirmed: tuple[TestBuild, str] | None = None  # one that failed and awaits its control, with its error


class HostRecord(Struct, omit_defaults=True):
    stage: Stage = Stage.CLEAR
    stage_since: float = 0.0
    accuser: str | None = None  # the tenant whose failure began the test
    probation: bool = False
    next_probe: float | None = None
    canary_started: float | None = None  # of the one in flight, which it identifies
    canary_is_control: bool = False
    last_canary: float | None = None
    probes_failed: int = 0
    probes_passed: int = 0
    trial: Trial | None = None
    last_trial: float | None = None  # when it passed one
    points: tuple[Point, ...] = ()
    marks: tuple[Mark, ...] = ()
    stalls: tuple[Stall, ...] = ()
    excused: tuple[tuple[str, float], ...] = ()  # tenant, until
    notes: tuple[Note, ...] = ()


class ImageRecord(Struct, omit_defaults=True):
    booted_on: tuple[str, ...] = ()  # the latest hosts


class TenantRecord(Struct, omit_defaults=True):
    """Only about the tenant's own images that have never booted."""

    failures: tuple[tuple[str, Failure], ...] = ()  # by image
    last_started: float | None = None


class FleetRecord(Struct, omit_defaults=True):
    failing: tuple[str, ...] = ()  # since the last success anywhere: the first host to fail, then failed controls
    failing_since: float | None = None
    outage_since: float | None = None
    last_outage: tuple[float, float] | None = None
    last_good: str | None = None  # the host whose success last ended a run of failures: the best control
    next_control: float | None = None
    controls_sent: int = 0

    def excuses(self, failure: Failure) -> bool:
        """Whether it fell in the last outage that has ended."""
        if self.last_outage is None:
            return False
        return failure.ended >= self.last_outage[0] and failure.started <= self.last_outage[1]


Record = TypeVar("Record", HostRecord, ImageRecord, TenantRecord)


class Changes(Struct):
    """The records to store. None deletes one; for the fleet, it means no change."""

    fleet: FleetRecord | None = None
    hosts: dict[str, HostRecord | None] = {}
    images: dict[str, ImageRecord | None] = {}
    tenants: dict[str, TenantRecord | None] = {}


class Evidence(Struct):
    """Load the fleet's record, every host's, and those of the image and the tenant in question."""

    fleet: FleetRecord = field(default_factory=FleetRecord)
    hosts: dict[str, HostRecord] = {}
    images: dict[str, ImageRecord] = {}
    tenants: dict[str, TenantRecord] = {}

    def stage(self, host: str) -> Stage:
        return self.hosts[host].stage if host in self.hosts else Stage.CLEAR

    def is_under_test(self, host: str) -> bool:
        return self.stage(host) not in (Stage.CLEAR, Stage.BROKEN)

    def booted_on(self, image: str) -> tuple[str, ...]:
        return self.images[image].booted_on if image in self.images else ()

    def store(self, changes: Changes) -> None:
        """For a copy kept in memory."""
        self.fleet = changes.fleet or self.fleet
        _store(self.hosts, changes.hosts)
        _store(self.images, changes.images)
        _store(self.tenants, changes.tenants)


class Draft:
    """Copies each record as it is first asked for, so that a handler leaves its input as it was."""

    def __init__(self, before: Evidence) -> None:
        self.before = before
        self.fleet = copy(before.fleet)
        self.hosts: dict[str, HostRecord] = {}
        self._images: dict[str, ImageRecord] = {}
        self._tenants: dict[str, TenantRecord] = {}

    def host(self, name: str) -> HostRecord:
        return _copy_once(self.hosts, self.before.hosts, name, HostRecord)

    def image(self, name: str) -> ImageRecord:
        return _copy_once(self._images, self.before.images, name, ImageRecord)

    def tenant(self, name: str) -> TenantRecord:
        return _copy_once(self._tenants, self.before.tenants, name, TenantRecord)

    def booted(self, image: str, host: str) -> None:
        record = self.image(image)
        if host not in record.booted_on:
            record.booted_on = (*record.booted_on, host)[-REMEMBERED:]

    def all_hosts(self) -> dict[str, HostRecord]:
        """To read, not to change."""
        return self.before.hosts | self.hosts

    def changes(self) -> Changes:
        return Changes(
            None if self.fleet == self.before.fleet else self.fleet,
            _changed(self.hosts, self.before.hosts, HostRecord()),
            _changed(self._images, self.before.images, ImageRecord()),
            _changed(self._tenants, self.before.tenants, TenantRecord()),
        )


def _copy_once(copies: dict[str, Record], stored: dict[str, Record], name: str, blank: type[Record]) -> Record:
    if name not in copies:
        copies[name] = copy(stored[name]) if name in stored else blank()
    return copies[name]


def _changed(copies: dict[str, Record], stored: dict[str, Record], blank: Record) -> dict[str, Record | None]:
    return {name: None if new == blank else new for name, new in copies.items() if new != stored.get(name, blank)}


def _store(stored: dict[str, Record], changed: dict[str, Record | None]) -> None:
    for name, record in changed.items():
        if record is None:
            stored.pop(name, None)
        else:
            stored[name] = record
