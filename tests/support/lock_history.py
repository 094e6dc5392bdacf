"""What lockers and writers were told, and whether one correct store could have told them all that."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Hold(NamedTuple):
    """From the answer that gave the lock, until its holder let go or learned that it was lost. One clock times all."""

    began: float
    ended: float
    holder: str


@dataclass
class History:
    holds: list[Hold] = field(default_factory=list)
    written: list[str] = field(default_factory=list)  # keys whose write was acknowledged
    # Each compare-and-set appends a word to one key. One with no answer may have happened or not, and is in neither.
    appended: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def faults(self, keys, words):
        """Given what the store has at the end."""
        kept = set(words)
        return [
            *self._overlaps(),
            *(f"the write of {key} is lost" for key in sorted(set(self.written) - set(keys))),
            *(f"the compare-and-set of {word} is lost" for word in self.appended if word not in kept),
            *(f"the compare-and-set of {word} was refused, and happened" for word in self.refused if word in kept),
            *(["a compare-and-set happened twice"] if len(kept) < len(words) else []),
        ]

    def _overlaps(self):
        last = None  # of those so far, the one that ended last
        for hold in sorted(self.holds):
            if last and hold.began < last.ended:
                seconds = min(last.ended, hold.ended) - hold.began
                yield f"{last.holder} and {hold.holder} both held the lock for {seconds:.3f} s"
            if last is None or hold.ended > last.ended:
                last = hold
