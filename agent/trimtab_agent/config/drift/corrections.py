"""Decides when `on_drift: correct` puts a resource back, and whether something fights it. Times are monotonic."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

LONGEST_WAIT = 600.0
FORGOTTEN_AFTER = 900.0  # seconds without drift
FIGHT_FROM = 3  # corrections that did not last
CALM_AFTER = 120.0


@dataclass(slots=True)
class _History:
    last_drifted: float
    corrections: int = 0
    undone: int = 0
    next_at: float = 0.0


class Corrections:
    def __init__(self) -> None:
        self._of: dict[str, _History] = {}
        self._drifted: Collection[str] = ()

    def note_check(self, now: float, drifted: Collection[str]) -> None:
        for key in self._drifted:  # they differed until now
            self._of[key].last_drifted = now
        self._of = {key: each for key, each in self._of.items() if now - each.last_drifted < FORGOTTEN_AFTER}
        self._drifted = drifted
        for key in drifted:
            history = self._of.setdefault(key, _History(now))
            history.last_drifted, history.undone = now, history.corrections

    def due(self, now: float) -> list[str]:
        return [key for key in self._drifted if now >= self._of[key].next_at]

    def note_correction(self, now: float, keys: Iterable[str]) -> None:
        for key in keys:
            history = self._of[key]
            history.corrections += 1
            history.next_at = now + min(2.0 ** min(history.corrections, 16), LONGEST_WAIT)

    def fought(self, now: float, keys: Iterable[str]) -> int:
        """How many corrections were undone, or 0 if there is no fight, or it has died down."""
        known = ((key, self._of[key]) for key in keys if key in self._of)
        recent = (each.undone for key, each in known if key in self._drifted or now - each.last_drifted < CALM_AFTER)
        undone = max(recent, default=0)
        return undone if undone >= FIGHT_FROM else 0
