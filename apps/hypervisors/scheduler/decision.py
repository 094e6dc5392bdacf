"""A decision and its reasons, as plain data for `msgspec.to_builtins` or `msgspec.json.encode`."""

from enum import StrEnum

from msgspec import Struct


class Rule(StrEnum):
    LIVENESS = "liveness"
    MAINTENANCE = "maintenance"
    ENVIRONMENT = "environment"
    LABELS = "labels"
    NETWORK = "network"
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti_affinity"
    WIDTH = "width"
    VCPUS = "vcpus"
    MEMORY = "memory_mb"
    DISK = "disk_gb"
    EJECTED = "ejected"
    TRIED = "tried"


class Caution(StrEnum):
    """Puts a host behind all those without it, whatever their scores. The gravest is first."""

    HELD = "held"
    AT_BUILD_CAP = "at_build_cap"
    PAIR_MARK = "pair_mark"
    UNPROVEN = "unproven"


class Candidate(Struct, frozen=True):
    host: str
    total: float
    scores: dict[str, float]  # by weigher, after its weight
    cautions: tuple[Caution, ...]


class Rejection(Struct, frozen=True):
    rule: Rule
    needed: int | str
    count: int
    available: dict[str, int | str]  # what a few of those hosts have instead; for capacity, the nearest misses


class Decision(Struct, frozen=True):
    winner: Candidate | None
    runners_up: tuple[Candidate, ...]
    rejected: tuple[Rejection, ...]  # a host is counted under the first rule that it fails
    eligible: int


class Objection(Struct, frozen=True):
    rule: Rule
    needed: int | str
    available: int | str


class HostAnswer(Struct, frozen=True):
    """Why not on this host: every rule that it fails, or else how it ranks against the winner."""

    host: str
    objections: tuple[Objection, ...]
    rank: int | None  # 1 is the winner
    candidate: Candidate | None
    winner: Candidate | None
