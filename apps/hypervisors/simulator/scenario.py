"""A scenario: a fleet, its load, and what goes wrong. Hosts and images are numbered from 0."""

import math

from msgspec import Struct

from apps.hypervisors.scheduler.settings import Settings


class Fault(Struct, frozen=True):
    hosts: frozenset[int] | None = None  # None is all
    images: frozenset[int] | None = None  # None is every build and canary
    start: float = 0.0
    until: float = math.inf
    rate: float = 1.0
    hang: bool = False
    spares_canaries: bool = False

    def covers(self, host: int) -> bool:
        return self.hosts is None or host in self.hosts


class Abuse(Struct, frozen=True):
    """Requests that are made to fail. Should one boot, its VM is deleted at once."""

    every: float
    count: int | None = None  # None is for as long as valid requests arrive
    accounts: int = 1
    image: str = "fresh"  # a new private one each time, the "same" private one, or the "published" ones in turn
    fails_on: frozenset[int] | None = None  # None is all
    pin: int | None = None
    prefer: int | None = None


class Scenario(Struct, frozen=True):
    about: str = ""
    hosts: int = 12
    host_size: int = 1  # times 64 cores, 256 GiB and 4 TiB, which hold 128 VMs
    vms: int = 40  # on each host at the start
    empty: frozenset[int] = frozenset()
    new: frozenset[int] = frozenset()
    requests: int = 500
    start: float = 0.0
    gap: float = 5.0
    tenants: int = 8
    images: int = 6
    private: bool = False  # each tenant has its own copies of those images, and none is published
    build_time: float = 10.0
    failure_time: float = 2.0
    canary_time: float = 5.0
    faults: tuple[Fault, ...] = ()
    abuse: tuple[Abuse, ...] = ()
    settings: Settings = Settings()

    def faults_of(self, host: int) -> list[Fault]:
        """Those that are the host's own: it is named, and no published image escapes."""
        return [
            fault
            for fault in self.faults
            if fault.rate and host in (fault.hosts or ()) and (fault.images is None or len(fault.images) == self.images)
        ]
