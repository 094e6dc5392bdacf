"""What an apply did, or would do. It ends in CI's logs, so it shows no secret, variable or parameter."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from apps.core.questions import digest, listed
from apps.core.rest.sections import Section, Values
from apps.core.snapshots import differ

ADD, CHANGE, DELETE = "add", "change", "delete"
_DONE = {ADD: "added", CHANGE: "changed", DELETE: "deleted"}


@dataclass
class Difference:
    key: str
    before: Any = None
    after: Any = None
    hidden: str = ""  # what happens, in place of values that are not shown


@dataclass
class Change:
    action: str
    section: str
    name: str
    differences: list[Difference] = field(default_factory=list)


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    stakes: list[str] = field(default_factory=list)  # what the changes destroy or set off
    notes: list[str] = field(default_factory=list)

    @property
    def seen(self) -> str:
        """With this, a request says yes to just these changes."""
        return digest((self.changes, self.stakes))

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(change.action for change in self.changes)
        return {done: counted[action] for action, done in _DONE.items() if counted[action]}

    def answer(self, is_plan: bool) -> dict[str, Any]:
        told = ", ".join(f"{count:,} {'would be ' * is_plan}{done}" for done, count in self.counts.items())
        return {
            "result": "changes" if self.changes else "no_change",
            "applied": bool(self.changes) and not is_plan,
            "summary": f"{told or 'Nothing to change'}.",
            **asdict(self),
            "seen": self.seen,
        }


def differences(section: Section, before: Values, after: Values) -> list[Difference]:
    found = []
    for key, now in after.items():
        if not differ(was := before[key], now):
            continue
        if key in section.secrets:
            found.append(Difference(key, hidden="replaced" if was and now else "set" if now else "removed"))
        elif key in section.free_form:
            found.append(Difference(key, hidden=_by_key(was, now)))
        else:
            found.append(Difference(key, was, now))
    return found


def _by_key(was: Values, now: Values) -> str:
    keys = {
        "adds": now.keys() - was.keys(),
        "changes": {key for key in now.keys() & was.keys() if differ(was[key], now[key])},
        "removes": was.keys() - now.keys(),
    }
    return "; ".join(f"{how} {listed(sorted(names))}" for how, names in keys.items() if names)
