"""What the scheduler is told about a host and about a request."""

from enum import StrEnum

from msgspec import Struct


class Resources(Struct, frozen=True):
    vcpus: int = 0
    memory_mb: int = 0
    disk_gb: int = 0


class Host(Struct, frozen=True):
    name: str
    capacity: Resources  # physical, less what the host keeps for itself
    used: Resources = Resources()  # every claim, built or not, and guests that Trimtab did not create
    building: int = 0
    alive: bool = True
    maintenance: bool = False
    environment: str = ""
    labels: dict[str, str] = {}
    links: frozenset[str] = frozenset()  # what a guest can be attached to, such as "bridge br0"


class GroupRule(StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti_affinity"


class Group(Struct, frozen=True):
    name: str
    rule: GroupRule
    hosts: frozenset[str] = frozenset()  # where its other members run or hold a claim


class Advice(Struct, frozen=True):
    """The evidence policy's word on this request. It names only the hosts that it has something to say about."""

    ejected: frozenset[str] = frozenset()
    held: frozenset[str] = frozenset()
    probation: frozenset[str] = frozenset()
    marked: frozenset[str] = frozenset()
    proven: frozenset[str] = frozenset()  # if there are any, they go first
    penalties: dict[str, float] = {}  # 0 to 1
    repeat_stalls: dict[str, int] = {}  # builds in flight that do not count towards being busy or at the cap


class Request(Struct, frozen=True):
    size: Resources
    environment: str | None = None
    labels: dict[str, str] = {}
    groups: tuple[Group, ...] = ()
    preferred: frozenset[str] = frozenset()
    tried: frozenset[str] = frozenset()
    advice: Advice = Advice()
    link: str | None = None


class Failure(Struct, frozen=True):
    host: str
    started: float
    ended: float
    reason: str = ""
    blameless: bool = False  # the host had no room after all, or fell silent: that says nothing about its builds


class Job(Struct, frozen=True):
    """A request's course through its attempts."""

    tenant: str
    image: str  # must change when the image's content does
    published: bool  # by an operator; otherwise it is the tenant's own
    created: float
    failures: tuple[Failure, ...] = ()
    awaits_teardown: bool = False  # a failed attempt of its own still holds a claim
    link: str | None = None  # the network or bridge that it asks for
