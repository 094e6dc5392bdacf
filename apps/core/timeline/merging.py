"""Merges the apps' strands into one list, and picks from them what changed before a moment."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import zip_longest
from typing import Any

from apps.core.extensions import app_hooks
from apps.core.timeline.entries import Entry, Strand, Subject


def _strands(subject: Subject) -> Iterator[Strand]:
    return (strand for hooks in app_hooks() for strand in hooks.timeline(subject))


class Timeline:
    """Newest first. It can be counted and sliced, as a paginator asks, and loads only the rows of the slice."""

    def __init__(
        self, subject: Subject, since: datetime | None = None, until: datetime | None = None, kind: Collection[str] = ()
    ) -> None:
        self._strands = [each for each in _strands(subject) if not kind or each.kind in kind]
        self._rows = [each.between(since, until) for each in self._strands]

    @cached_property
    def _counts(self) -> list[int]:
        return [rows.count() for rows in self._rows]

    def __len__(self) -> int:
        return sum(self._counts)

    def _keys(self, count: int, newest: bool) -> list[tuple[datetime, int, Any]]:
        """So many, from one end inwards."""
        keys = [
            (at, strand, key)
            for strand, rows in enumerate(self._rows)
            if self._counts[strand]
            for at, key in (rows if newest else rows.reverse()).values_list("entry_at", "pk")[:count]
        ]
        return sorted(keys, reverse=newest)[:count]

    def __getitem__(self, part: slice) -> list[Entry]:
        start, stop, _ = part.indices(len(self))
        if start <= len(self) / 2:
            shown = self._keys(stop, newest=True)[start:]
        else:
            shown = self._keys(len(self) - start, newest=False)[::-1][: stop - start]
        wanted = defaultdict(list)
        for _, strand, key in shown:
            wanted[strand].append(key)
        entries = {
            (strand, row.pk): self._strands[strand].entry(row)
            for strand, chosen in wanted.items()
            for row in self._rows[strand].filter(pk__in=chosen)
        }
        return [entries[strand, key] for _, strand, key in shown if (strand, key) in entries]  # else it just expired


def changes_before(subject: Subject, moment: datetime, window: timedelta, most: int, but_for: str = "") -> list[Entry]:
    """Newest first, without those whose URL is `but_for`. The strands take turns, so that none crowds another out."""
    each_strands = [
        [entry for entry in _changes(strand, moment, window, most) if entry.url != but_for]
        for strand in _strands(subject)
    ]
    in_turn = [entry for turn in zip_longest(*each_strands) for entry in turn if entry]
    return sorted(in_turn[:most], key=lambda entry: entry.at, reverse=True)


def _changes(strand: Strand, moment: datetime, window: timedelta, most: int) -> list[Entry]:
    """What was under way at that moment counts, though it is dated later."""
    if strand.changes is None:
        return []
    rows = list(strand.between(moment - window, moment).filter(strand.changes)[:most])
    if strand.lag:
        later = strand.between(None, moment + strand.lag).filter(strand.changes, entry_at__gt=moment)
        rows[:0] = later.reverse()[:most]
    return [entry for entry in map(strand.entry, rows) if entry.began <= moment]
