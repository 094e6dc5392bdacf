"""What a list becomes, and how often. No database or clock."""

from apps.environments.models import ServiceList
from trimtab_agent.shared.manifest.service_lists import Instance

State = ServiceList.State
SETTLE_SECONDS = 0.3  # gathers what changes together. Later changes do not prolong it, so none is put off for ever.
SHORTEST_GAP = 1.0
BURST, FLAPPING_GAP = 8, 5.0


def next_list(given: list[Instance], found: list[Instance], allow_empty: bool) -> tuple[str, list[Instance]]:
    if found or allow_empty:
        return State.FOLLOWING, found
    return State.EMPTIED if given else State.UNSEEN, given


def state_while_blind(state: str, would_change: bool, has_lasted: bool) -> str:
    """Every restart is blind for a moment, which is no news unless it holds a change back."""
    return State.BLIND if state == State.FOLLOWING and (would_change or has_lasted) else state


class Pace:
    """One list's changes: BURST of them go out promptly, and then one in each FLAPPING_GAP until it calms down."""

    def __init__(self) -> None:
        self._noticed: float | None = None
        self._changed = self._paid_until = float("-inf")

    def is_due(self, now: float) -> bool:
        """Ask while the catalog may differ from the list."""
        if self._noticed is None:
            self._noticed = now
        return now >= self.due_at

    @property
    def due_at(self) -> float:
        if self._noticed is None:
            return float("inf")
        in_credit = self._paid_until - (BURST - 1) * FLAPPING_GAP
        return max(self._noticed + SETTLE_SECONDS, self._changed + SHORTEST_GAP, in_credit)

    def compared(self) -> None:
        self._noticed = None

    def changed(self, now: float) -> None:
        self._changed, self._paid_until = now, max(self._paid_until, now) + FLAPPING_GAP
