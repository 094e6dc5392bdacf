"""Decides when a trouble has lasted long enough to be a finding, and when it has ended."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.shared.services import is_maintenance

MAINTENANCE, REMOVED = "maintenance", "removed"
LOOKS_NEEDED = 3
PERIODS_NEEDED = 1.5  # so that looks which come in a burst do not count as a while


class Suspicion(msgspec.Struct, frozen=True):
    trouble: Trouble
    began: float = 0  # uptime
    sightings: int = 1
    has_lasted: bool = False


def advance(
    ledger: Sequence[Suspicion],
    seen: Iterable[Trouble],
    would_show: Callable[[Trouble], bool],
    now: float,
    period: float,
) -> list[Suspicion]:
    """The ledger after one more look. What that look could not have shown stays as it was."""
    before = {each.trouble.key: each for each in ledger}
    after = {key: each for key, each in before.items() if not would_show(each.trouble)}
    for trouble in seen:
        after[trouble.key] = _seen_again(before.get(trouble.key), trouble, now, period)
    return [after[key] for key in sorted(after)]


def without_ended(ledger: Sequence[Suspicion], look: Look, *, is_anothers: bool = False) -> list[Suspicion]:
    """For a look that may end suspicions but not add to them."""
    present = {trouble.key for trouble in look.troubles}
    if is_anothers and not look.compares_all:
        present |= {each.trouble.key for each in ledger if each.trouble.namespace or each.trouble.kind == looks.STALE}
    return [each for each in ledger if each.trouble.key in present or not look.would_show(each.trouble)]


def names_in(ledger: Iterable[Suspicion]) -> set[str]:
    return {name for each in ledger for name in each.trouble.names}


def excuse(failed: Trouble, check_ids: looks.CheckIds) -> str:
    """Why a check is no longer listed as failing, if not because it passes."""
    own = check_ids.get(looks.scoped(failed.namespace, failed.service_id))
    if any(map(is_maintenance, (*check_ids.get(looks.WHOLE_NODE, ()), *(own or ())))):
        return MAINTENANCE
    return REMOVED if own is not None and failed.check_id not in own else ""


def _seen_again(old: Suspicion | None, trouble: Trouble, now: float, period: float) -> Suspicion:
    if old is None or (not old.has_lasted and old.trouble.in_catalog != trouble.in_catalog):
        return Suspicion(trouble, now)
    # Output often holds a time, which would make each look a write. But a check that starts critical has none yet.
    if trouble.kind == looks.FAILING and old.trouble.note:
        trouble = msgspec.structs.replace(trouble, note=old.trouble.note)
    sightings = min(old.sightings + 1, LOOKS_NEEDED)
    has_lasted = old.has_lasted or (sightings == LOOKS_NEEDED and now - old.began >= PERIODS_NEEDED * period)
    return Suspicion(trouble, old.began, sightings, has_lasted)
