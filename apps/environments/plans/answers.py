"""What a plan says. See docs/plans.md."""

from enum import StrEnum

import msgspec


class Action(StrEnum):
    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"
    UNMANAGE = "unmanage"
    TRIGGER = "trigger"
    UNKNOWN = "unknown"  # it may change


class Field(msgspec.Struct, frozen=True):
    name: str
    before: str | None  # None where it is not set
    after: str | None


class Change(msgspec.Struct, frozen=True):
    action: Action
    type: str
    name: str
    fields: tuple[Field, ...] = ()
    diff: str = ""
    note: str = ""


class Difference(msgspec.Struct):
    change: Change
    hosts: list[str]


class Page(msgspec.Struct):
    """Some of an environment's hosts. Hosts are by name."""

    rollout: int | None  # the environment's latest, which must be the same on every page
    is_same_folder: bool  # as that rollout's; false too where the caller may not know
    next: int | None = None  # the `after` of the next page
    differences: list[Difference] = []
    changed: list[str] = []
    unchanged: list[str] = []
    failures: dict[str, list[str]] = {}  # hosts by problem
    no_facts: list[str] = []
    not_configured: list[str] = []
