"""How many nodes are in each state, with those in noop apart."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, Q
from django.utils.http import urlencode

from apps.puppet.models import Node
from apps.puppet.models.reports import SILENT
from apps.puppet.reports.filters import ENFORCING, NOOP, STATES
from trimtab_agent.shared import runs

_TONES = {
    SILENT: "bad",
    runs.FAILED: "bad",
    runs.INTENTIONAL: "intentional",
    runs.PENDING: "pending",
    runs.UNCHANGED: "good",
}
_HEADINGS = {ENFORCING: "Enforcing", NOOP: "In noop"}
# A state and, of a pending one, what is held back.
_ALWAYS_SHOWN = {
    ENFORCING: [(state, "") for state in STATES if state != runs.UNKNOWN],
    NOOP: [
        (SILENT, ""),
        (runs.FAILED, ""),
        (runs.PENDING, runs.CORRECTIVE),
        (runs.PENDING, runs.INTENTIONAL),
        (runs.UNCHANGED, ""),
    ],
}


@dataclass(frozen=True)
class Tile:
    label: str
    count: int | None  # None if Trimtab cannot tell
    query: str
    tone: str


def split(*, is_blind: bool = False) -> list[tuple[str, list[Tile]]]:
    counts: dict[str, Counter[tuple[str, str]]] = {ENFORCING: Counter(), NOOP: Counter()}
    nodes = Node.objects.in_service().with_state().annotate(would_correct=Q(last_run__pending_corrective__gt=0))
    for noop, state, would_correct, count in nodes.values_list("last_run__noop", "state", "would_correct").annotate(
        Count("pk")
    ):
        change = runs.CORRECTIVE if would_correct else runs.INTENTIONAL
        counts[NOOP if noop else ENFORCING][state, change if noop and state == runs.PENDING else ""] += count
    return [
        (
            _HEADINGS[mode],
            [_tile(mode, *key, found[key], is_blind) for key in dict.fromkeys([*_ALWAYS_SHOWN[mode], *found])],
        )
        for mode, found in counts.items()
        if found
    ]


def _tile(mode: str, state: str, pending: str, count: int, is_blind: bool) -> Tile:
    query = {"mode": mode, "state": state} | ({"pending": pending} if pending else {})
    tone = "plain" if is_blind and state == runs.UNCHANGED else _TONES.get(state, "warn")
    is_unknown = is_blind and not count and state in (SILENT, runs.FAILED)
    return Tile(f"{state} {pending}".strip().capitalize(), None if is_unknown else count, urlencode(query), tone)
