"""Why a property differs from its wish. Nothing here touches the host."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from trimtab_agent.shared.runs import ACTION, ADOPTED, BOTH, CORRECTIVE, INTENTIONAL, UNKNOWN


class Baseline(msgspec.Struct, frozen=True, array_like=True):
    """One property as it was last wanted, and as it was then read back."""

    wish: Any
    seen: Any


def label(last: Baseline | None, wish: Any, found: Any, *, existed: bool, lost: bool) -> str:
    if last is None:
        return UNKNOWN if lost else ADOPTED if existed else INTENTIONAL
    if wish == last.wish:
        return CORRECTIVE
    return INTENTIONAL if found == last.seen else BOTH


def label_guarded(last: Baseline | None, definition: Any, *, lost: bool) -> str:
    """For a command whose guards call for it. `last.seen` says whether they were satisfied."""
    if last is None:
        return UNKNOWN if lost else INTENTIONAL
    if definition != last.wish:
        return INTENTIONAL
    return CORRECTIVE if last.seen else ACTION


def label_stray(name: str, last_declared: Collection[str] | None, *, lost: bool) -> str:
    """For something that is removed because nothing declares it."""
    if last_declared is None:
        return UNKNOWN if lost else ADOPTED
    return INTENTIONAL if name in last_declared else CORRECTIVE


def combined(labels: Sequence[str]) -> str:
    """For one event that stands for several differences, the main one first."""
    if BOTH in labels or {CORRECTIVE, INTENTIONAL} <= set(labels):
        return BOTH
    return CORRECTIVE if CORRECTIVE in labels else labels[0]
