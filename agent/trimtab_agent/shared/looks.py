"""What one look at a watched Consul agent found. The command prints it, and the server stores it."""

from typing import Annotated, Literal

import msgspec

MOST_TROUBLES = 1000
MOST_FIELDS = 64
LONGEST_ID = 1024
LONGEST_VALUE = 500
QUIET_LOOKS = 6  # with nothing wrong and nothing new, only one in so many is pushed

Id = Annotated[str, msgspec.Meta(max_length=LONGEST_ID)]
ScopedId = Annotated[str, msgspec.Meta(max_length=2 * LONGEST_ID + 1)]
Side = Annotated[dict[Id, Annotated[str, msgspec.Meta(max_length=LONGEST_VALUE)]], msgspec.Meta(max_length=MOST_FIELDS)]
Kind = Literal[
    "service.zombie", "service.orphan", "service.stale", "check.failing", "agent.silent", "source.unobserved"
]
Coverage = Literal["observed", "partial", "unobserved"]

ZOMBIE: Kind = "service.zombie"
ORPHAN: Kind = "service.orphan"
STALE: Kind = "service.stale"
FAILING: Kind = "check.failing"
FAILED_MEMBER: Kind = "agent.silent"
UNSEEN: Kind = "source.unobserved"
DIFFERENCES = (ZOMBIE, ORPHAN, STALE)

OBSERVED: Coverage = "observed"
PARTIAL: Coverage = "partial"
UNOBSERVED: Coverage = "unobserved"


# The IDs of a node's own checks and of its suspected services', by service ID. They tell a cure from a removal.
CheckIds = Annotated[dict[ScopedId, tuple[Id, ...]], msgspec.Meta(max_length=4 * MOST_TROUBLES + 1)]
WHOLE_NODE = ""

_SCOPE_MARK = "\x1f"  # a service's name can hold a slash


def scoped(namespace: str, name: str) -> str:
    return f"{namespace}{_SCOPE_MARK}{name}" if namespace else name


def unscoped(name: str) -> tuple[str, str]:
    namespace, _, bare = name.rpartition(_SCOPE_MARK)
    return namespace, bare


class Trouble(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its text is Consul's own, and may hold anything."""

    kind: Kind
    service_id: Id = ""
    service: Id = ""
    check_id: Id = ""  # of a failing check, or of a node's own check that differs
    on_agent: Side = {}
    in_catalog: Side = {}
    note: Id = ""  # a check's output, or why something cannot be seen
    address: Id = ""  # of an agent that cannot be seen
    namespace: Id = ""  # empty for the default one
    partition: Id = ""  # likewise
    version: Id = ""  # of the Consul agent, on which the likely cause depends

    @property
    def key(self) -> tuple[str, ...]:
        return self.kind, self.service_id, self.check_id, self.address, self.namespace

    @property
    def subject(self) -> str:
        return self.in_full(self.service_id or self.check_id)

    def in_full(self, name: str) -> str:
        return f"{self.namespace}/{name}" if self.namespace else name

    @property
    def names(self) -> set[str]:
        """What a token must be able to read to see it. Consul filters a node's catalog entry by service ID."""
        return {scoped(self.namespace, name) for name in (self.service, self.service_id) if name}


class Look(msgspec.Struct, frozen=True, omit_defaults=True):
    coverage: Coverage
    why: Id = ""  # it saw less than everything
    no_catalog: bool = False  # the agent answered, and its servers did not
    node: Id = ""
    node_id: Id = ""
    datacenter: Id = ""
    troubles: Annotated[tuple[Trouble, ...], msgspec.Meta(max_length=MOST_TROUBLES)] = ()
    readable: frozenset[ScopedId] = frozenset()  # in a partial look: the services asked about that it would have seen
    check_ids: CheckIds = {}
    compares_all: bool = False  # an older agent reads one namespace, and only some of a definition

    def would_show(self, trouble: Trouble) -> bool:
        """Whether the trouble's absence from this look means that it has ended."""
        if trouble.kind not in (*DIFFERENCES, FAILING):
            return False
        return self.coverage == OBSERVED or (self.coverage == PARTIAL and trouble.names <= self.readable)


class LookReply(msgspec.Struct, frozen=True):
    ask_about: tuple[str, ...] = ()  # services in trouble, for the next look to say whether it could see them
