"""What is known of a cloud. It grows with the hosts and the faults, not with the servers, and msgspec can store it.

Times are by the cloud's clock. Texts are as the cloud gave them, so pass them through `shown`.
"""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, field

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

Part = Literal["hosts", "cells", "capacity", "servers", "builds", "history", "allocations"]
# Nova counts a build that was `cancelled` by a delete as a failure. One `interrupted` by a restart is not counted.
Outcome = Literal["succeeded", "failed", "cancelled", "interrupted", "running"]


class Gap(Struct, frozen=True):
    """Something that was not seen."""

    part: Part
    why: str  # stays the same while the reason does
    pending: bool = False  # nothing is in the way, and further polls will close it


class Node(Struct, frozen=True):
    id: str  # also its resource provider's
    name: str
    vcpus: int = 0
    memory_mb: int = 0
    memory_mb_used: int = 0
    address: str = ""
    host: str = ""


class Hypervisor(Struct):
    """A compute service. It has one node, unless it drives Ironic or vCenter."""

    host: str
    state: Literal["up", "down", "unknown"]  # unknown while its cell is down
    enabled: bool = True
    forced_down: bool = False
    zone: str = ""
    down_since: datetime | None = None  # its last heartbeat
    returned_at: datetime | None = None  # when it was last seen to come back up, as it does after a restart
    nodes: list[Node] = []

    @property
    def is_pool(self) -> bool:
        """Nova counts failures for each node, but a build's events name only the service."""
        return len(self.nodes) > 1


class Server(Struct, frozen=True):
    id: str
    name: str
    project: str
    image: str  # empty if it boots from a volume
    status: str
    task: str
    host: str
    node: str
    created: datetime
    updated: datetime
    launched: bool
    fault: str


class Attempt(Struct, frozen=True):
    host: str
    started: datetime
    ended: datetime
    outcome: Outcome

    @property
    def counted(self) -> bool:
        """Whether it raised the host's counter."""
        return self.outcome in ("failed", "cancelled")


class Build(Struct, frozen=True):
    """The creation of one server."""

    server: str
    name: str
    project: str
    image: str
    created: datetime
    attempts: tuple[Attempt, ...]
    fault: str = ""
    finished: bool = True

    @property
    def succeeded(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].outcome == "succeeded"


class Mismatch(Struct):
    """A consumer on which Nova and Placement seem to disagree, at one node."""

    consumer: str
    host: str
    provider: str
    state: Literal["", "leaked", "missing"] = ""  # empty until it is examined
    confirmed: bool = False
    seen_at: datetime = LONG_AGO  # when it was first found in this state
    examined_at: datetime = LONG_AGO
    written_at: datetime | None = None  # when Placement got the allocation
    project: str = ""
    resources: dict[str, int] = {}
    server: Server | None = None
    held_elsewhere: bool = False  # the consumer has an allocation on another provider


class Walk(Struct):
    """A place in a list of servers, which runs from the newest to the oldest."""

    began: datetime
    marker: str = ""
    reached: datetime | None = None  # when the last server listed was created
    done: bool = False


class Known(Struct):
    now: datetime = LONG_AGO  # when the cloud last answered
    microversion: str = ""
    gaps: list[Gap] = field(default_factory=lambda: [Gap("hosts", "The cloud has not been read yet.", pending=True)])
    calls: int = 0  # of the last poll

    hypervisors: dict[str, Hypervisor] = {}  # by host
    nodes_read_at: datetime = LONG_AGO
    nodes_listed: list[Node] = []  # so far, while the list takes more than one poll
    stuck: list[Server] = []

    builds: dict[str, Build] = {}  # by server; only those that a verdict can rest on
    builds_read: int = 0
    building: dict[str, datetime] = {}  # servers whose build has yet to be read to its end, and when they were seen
    unread: dict[str, Server] = {}  # listed, but their attempts have not been read
    skipped: dict[str, Server] = {}  # old ones that Nova lists but fails to show
    cursor: datetime | None = None  # every change before this has been listed
    changes: Walk | None = None  # through the changes since the cursor
    history: Walk | None = None  # through the servers from before the first poll

    swept: dict[str, datetime] = {}  # when each provider's allocations were last compared
    mismatches: dict[str, Mismatch] = {}  # by provider and consumer


class Progress(Struct, frozen=True):
    """How far the first read has come."""

    hosts: int
    hosts_with_builds: int
    builds_read: int
    back_to: datetime | None
    providers: int
    providers_swept: int
    done: bool

    def __str__(self) -> str:
        return (
            f"read {self.builds_read:,} builds, which cover {self.hosts_with_builds:,} of {self.hosts:,} hosts, "
            f"and the allocations of {self.providers_swept:,} of {self.providers:,} hypervisors"
        )


def progress(known: Known) -> Progress:
    tried = {attempt.host for build in known.builds.values() for attempt in build.attempts}
    providers = {node.id for each in known.hypervisors.values() for node in each.nodes}
    listed_to = known.history.reached if known.history else None
    return Progress(
        hosts=len(known.hypervisors),
        hosts_with_builds=len(tried & known.hypervisors.keys()),
        builds_read=known.builds_read,
        back_to=max((each.created for each in known.unread.values()), default=listed_to),
        providers=len(providers),
        providers_swept=len(providers & known.swept.keys()),
        done=bool(known.history and known.history.done and not known.unread and providers <= known.swept.keys()),
    )
