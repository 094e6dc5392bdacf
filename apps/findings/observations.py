"""How an app describes what it sees to be wrong."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from apps.core.pages.cells import Button
from apps.findings.kinds import Kind


@dataclass(frozen=True)
class Place:
    host: str = ""
    environment: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    spans: Sequence[str] = ()  # for a finding of no one host: the hosts that it concerns now


@dataclass(frozen=True)
class Cause:
    """What several findings may have in common. The title stands for all of them; without one, the first does."""

    key: str
    title: str = ""

    @property
    def group(self) -> str:
        return hashlib.sha256(self.key.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Observation:
    """Its texts must not change merely because time passes, or each look would be a write."""

    kind: Kind
    place: Place
    subject: str
    cause: str
    remedy: str
    shared_cause: Cause
    actions: Sequence[Button] = ()
    evidence: Mapping[str, Any] = field(default_factory=dict)
    commands: Sequence[str] = ()  # as they stand in the remedy, each after a colon
    service: str = ""  # the name of the service that it is about, which routes match


class Deliberate(str):
    """How a finding ended, where a person chose that end: they retired the host, say. It is no cure, and no news."""

    __slots__ = ()


def comparison(sides: tuple[str, str], left: Mapping[str, object], right: Mapping[str, object]) -> dict[str, Any]:
    """Evidence with two sides, which the console shows next to each other."""
    rows = [
        {"field": name, "values": [str(side.get(name, "")) for side in (left, right)]} for name in {**left, **right}
    ]
    return {"sides": list(sides), "rows": rows}


def facts(values: Mapping[str, object]) -> dict[str, Any]:
    return {"sides": [], "rows": [{"field": name, "values": [str(value)]} for name, value in values.items() if value]}
