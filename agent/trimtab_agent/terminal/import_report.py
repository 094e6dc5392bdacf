"""What an import did, or would do. It names things, and holds no secret and no value."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trimtab_agent.shared.consul_import import KINDS, WRITES, Action, Kind, Leftover, Verdict

NAMES_SHOWN = 20
_NOUNS: dict[Kind, tuple[str, str]] = {
    "policy": ("policy", "policies"),
    "role": ("role", "roles"),
    "token": ("token", "tokens"),
    "key": ("key", "keys"),
    "node": ("external node", "external nodes"),
}
_SIGNS = {"add": "+", "change": "~", "delete": "-"}
_DONE = {"add": "added", "change": "changed", "delete": "deleted"}
_NOT_DONE = {
    "same": "alike",
    "kept": "kept",
    "gone": "gone from Consul",
    "conflict": "in conflict",
}
_HEADINGS: dict[Action, str] = {
    "kept": "Kept as Trimtab has them; --prefer consul would replace them:",
    "gone": "Gone from Consul, and still in force in Trimtab; --prune would delete them:",
    "conflict": "In conflict, and left as Trimtab has them; settle that with --prefer consul or --prefer trimtab:",
}


class Outcome(NamedTuple):
    kind: Kind
    id: str
    label: str
    verdict: Verdict

    @property
    def is_usable(self) -> bool:
        return self.verdict.is_there and self.verdict.action != "refused"


@dataclass
class Report:
    is_plan: bool
    leftovers: list[Leftover]
    obstacles: list[Leftover]
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def has_changes(self) -> bool:
        return any(each.verdict.action in WRITES for each in self.outcomes)

    @property
    def is_unsettled(self) -> bool:
        """Whether a client could fare differently in Trimtab, for a reason that nobody there has chosen."""
        return bool(self._all_obstacles() or self._with("conflict") or self._with("gone"))

    def lines(self) -> Iterator[str]:
        for action, sign in _SIGNS.items():
            yield from _listing(self._with(action), f"{sign} ")
        yield from self._section("kept")
        yield from _told("Will not carry over:", self._not_carried())
        yield from self.trouble()

    def trouble(self) -> Iterator[str]:
        yield from _told("Needs a cure before its clients move:", self._all_obstacles())
        yield from self._section("gone")
        yield from self._section("conflict")

    def summary(self) -> str:
        counts = Counter[str](each.verdict.action for each in self.outcomes)
        done = [
            f"{counts[action]:,} {'would be ' * self.is_plan}{_DONE[action]}" for action in WRITES if counts[action]
        ]
        rest = [f"{counts[action]:,} {words}" for action, words in _NOT_DONE.items() if counts[action]]
        if obstacles := self._all_obstacles():
            rest.append(f"{len(obstacles):,} in need of a cure")
        return "; ".join(filter(None, [", ".join(done) or "Nothing to change", ", ".join(rest)])) + "."

    def as_json(self) -> dict[str, Any]:
        return {
            "result": "unsettled" if self.is_unsettled else "changes" if self.has_changes else "no_change",
            "applied": self.has_changes and not self.is_plan,
            "summary": self.summary(),
            "things": [
                {"kind": kind, "id": id, "name": label, "action": verdict.action, "why": verdict.why}
                for kind, id, label, verdict in self.outcomes
                if verdict.action != "same"
            ],
            "needs_a_cure": [each._asdict() for each in self._all_obstacles()],
            "not_carried_over": [each._asdict() for each in self._not_carried()],
        }

    def _with(self, action: str) -> list[Outcome]:
        return [each for each in self.outcomes if each.verdict.action == action]

    def _section(self, action: Action) -> Iterator[str]:
        if outcomes := self._with(action):
            yield _HEADINGS[action]
            yield from _listing(outcomes, "  ")

    def _all_obstacles(self) -> list[Leftover]:
        return [*self.obstacles, *map(_refusal, self._with("refused"))]

    def _not_carried(self) -> list[Leftover]:
        idle = [
            Leftover(f"No effect in the {_NOUNS[each.kind][0]} {each.label}", part, "")
            for each in self.outcomes
            for part in each.verdict.idle
        ]
        return [*self.leftovers, *idle]


def _refusal(outcome: Outcome) -> Leftover:
    many = _NOUNS[outcome.kind][1]
    what = f"Unchanged {many}, still in force as Trimtab has them" if outcome.verdict.is_there else f"Refused {many}"
    return Leftover(what, outcome.label, outcome.verdict.why)


def _listing(outcomes: list[Outcome], start: str) -> Iterator[str]:
    for kind in KINDS:
        (one, many), own = _NOUNS[kind], [each for each in outcomes if each.kind == kind]
        own.sort(key=lambda each: not each.verdict.why)  # what replaces a change must not be among those cut off
        for each in own[:NAMES_SHOWN]:
            yield f"{start}{one} {each.label}" + (f" ({each.verdict.why})" if each.verdict.why else "")
        if own[NAMES_SHOWN:]:
            yield f"{start}{len(own) - NAMES_SHOWN:,} more {many}, which --json names"


def _told(heading: str, leftovers: Iterable[Leftover]) -> Iterator[str]:
    groups = defaultdict(list)
    for what, name, why in leftovers:
        groups[what, why].append(name)
    if groups:
        yield heading
    for (what, why), names in groups.items():
        yield f"  {what} ({len(names):,}). {why}".rstrip()
        yield from (f"    {name}" for name in names[:NAMES_SHOWN])
        if names[NAMES_SHOWN:]:
            yield f"    {len(names) - NAMES_SHOWN:,} more, which --json names"
