"""What the engine is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trimtab_agent.shared.runs import Event, Leftover


class Failed(Exception):
    """One resource cannot be applied. The message goes into its event."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class ToolFailed(Failed):
    """`summary` is for a sensitive resource, whose events quote nothing."""

    def __init__(self, summary: str, quoted: str) -> None:
        super().__init__(f"{summary}\n{quoted}".strip())
        self.summary = summary


class Missing(Failed):
    """Something that an earlier resource could make is not there."""

    def __init__(self, message: str, path: str = "", account: str = "") -> None:
        super().__init__(message)
        self.path = path
        self.account = account  # such as "user:app" or "group:1000"


class Unprepared(Missing):
    """What is missing is not known, but the resource requires one that changed, or would."""


class Trial(NamedTuple):
    rollout: int
    revision: str


@dataclass(frozen=True)
class Setting:
    records: Path  # a private folder for baselines
    backups: Path
    services: Path
    noop: bool
    fetch: Callable[[str], bytes]  # a File.source's bytes by SHA-256; raises Failed
    call_plugin: Callable[[str, str, list], Any]  # plugin, function, arguments; raises Failed
    trial: Trial | None = None  # the catalog's own rollout, if that has not completed
    abandoned: Collection[int] = ()  # earlier trials that are to be undone
    kept: Collection[int] = ()  # and those that never will be
    unlisted: Collection[str] = ()  # services that the server does not list
    environment: str = ""  # the catalog's. Another's secrets are removed.
    held: Mapping[str, str] = field(default_factory=dict)  # as in an Assignment
    other_records: Path | None = None  # runs from a file and from the server keep each other's secrets
    is_render: bool = False  # the run only follows lists of services


@dataclass
class Outcome:
    events: list[Event] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    leftovers: list[Leftover] = field(default_factory=list)
    traced: list[int] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)  # the keys of resources that failed, were skipped or are pending
    restart_unit: str = ""  # the agent's own, which the daemon restarts once the run is reported
    tried: set[str] = field(default_factory=set)  # of a partial run: the keys that had a turn
