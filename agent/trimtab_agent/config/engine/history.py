"""One resource's part of the records. It alone knows whether values are kept plain or as keyed hashes."""

from collections.abc import Iterable, Mapping
from typing import Any

from trimtab_agent.config.engine.labels import Baseline, label
from trimtab_agent.config.engine.records import Entry, Records

MOST_ATTEMPTS = 4


class History:
    def __init__(self, records: Records, key: str, sensitive: bool) -> None:
        self._records, self._sensitive = records, sensitive
        self.entry = records.entry(key)
        self.written = self.entry.written
        if sensitive and not self.entry.sealed:
            self.entry = Entry(
                {name: self._sealed(each) for name, each in self.entry.baselines.items()},
                {name: [self._sealed(each) for each in tried] for name, tried in self.entry.attempts.items()},
                sealed=True,
                lost=self.entry.lost,
            )

    def _sealed(self, baseline: Baseline) -> Baseline:
        # Whether a guard was satisfied is no secret, and has to be read back.
        seen = baseline.seen if isinstance(baseline.seen, bool) else self._records.seal(baseline.seen)
        return Baseline(self._records.seal(baseline.wish), seen)

    def as_kept(self, wish: Any, seen: Any) -> Baseline:
        return self._sealed(Baseline(wish, seen)) if self.entry.sealed else Baseline(wish, seen)

    def label(self, name: str, wish: Any, found: Any, existed: bool = True) -> str:
        now = self.as_kept(wish, found)
        left_by_us = (each for each in reversed(self.entry.attempts.get(name, ())) if each.seen == now.seen)
        last = next(left_by_us, self.entry.baselines.get(name))
        return label(last, now.wish, now.seen, existed=existed, lost=self.entry.lost)

    def last_wish(self, name: str, candidates: Iterable[Any] = ()) -> Any:
        """A sealed wish is found only if it is among the candidates."""
        if (last := self.entry.baselines.get(name)) is None:
            return None
        if not self.entry.sealed:
            return last.wish
        return next((each for each in candidates if self._records.seal(each) == last.wish), None)

    def attempting(self, outcomes: Iterable[tuple[str, Any, Any]]) -> Entry:
        """Each is a property, its wish, and a value that the write may leave."""
        attempts = dict(self.entry.attempts)
        for name, wish, seen in outcomes:
            new = self.as_kept(wish, seen)
            attempts[name] = [*(each for each in attempts.get(name, ()) if each != new), new][-MOST_ATTEMPTS:]
        return Entry(self.entry.baselines, attempts, self.entry.sealed, self.entry.lost, self.written)

    def settled(self, wishes: Mapping[str, Any], seen: Mapping[str, Any]) -> Entry:
        baselines = {name: Baseline(wish, seen[name]) for name, wish in wishes.items()}
        if self._sensitive:
            return Entry(
                {name: self._sealed(each) for name, each in baselines.items()}, sealed=True, written=self.written
            )
        return Entry(baselines, written=self.written)
