"""Between the daemon and the process that it starts for a check."""

import msgspec

from trimtab_agent.shared.drift import DriftReport


class Ask(msgspec.Struct, frozen=True):
    changed: frozenset[str]  # each is a `Place.where`
    drifted: frozenset[str]  # the keys that differed at the last check
    listed: frozenset[str]  # the subjects that the server may have findings for


class Answer(msgspec.Struct, frozen=True):
    report: DriftReport
    rollout: int = 0
    keys: dict[str, list[str]] = {}  # of all that has drifted, by subject
