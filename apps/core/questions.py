"""What an action says before it acts, and how a request names what its author saw.

An app states the terms of an action in its `questions` module. They then hold for the action's API route, its buttons
and its bulk action. An app may add stakes to the action of one that it stands on. Texts hold no secret.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from django.db.models import Max
from django.utils.module_loading import autodiscover_modules

from apps.core.actor import SYSTEM, Actor, Role
from apps.core.errors import Conflict
from apps.core.models import AuditEntry

NAMES_SHOWN = 8
Action = Callable[..., object]


def listed(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@dataclass
class Stake:
    """Things of one kind that an action affects. With none, it is not mentioned."""

    what: str
    names: list[str]

    def __init__(self, what: str, things: Iterable[object]) -> None:
        self.what, self.names = what, sorted(map(str, things))

    def __bool__(self) -> bool:
        return bool(self.names)

    def __str__(self) -> str:
        return f"{self.what} ({len(self.names):,}): {listed(self.names)}."


Stakes = Callable[[Sequence[Any]], Iterable[Stake | str]]


@dataclass
class Terms:
    mark: Callable[[Any], object] = lambda row: row.pk  # what a button names, as `about`
    changed: Callable[[Any], str] = lambda row: f"{row} is not the one that you saw, but a new one of that name."
    done: Callable[[Any], object] = lambda _: ""  # says so, if the row is as the action would leave it
    stakes: list[Stakes] = field(default_factory=list)


_terms: defaultdict[object, Terms] = defaultdict(Terms)


def define(action: Action, **terms: Callable[[Any], object]) -> None:
    """Sets an action's `mark`, `changed` or `done`."""
    vars(_terms[action]).update(terms)


def at_stake(*actions: Action) -> Callable[[Stakes], Stakes]:
    """For a function that takes all the rows at once. What it says must not change merely because time passes."""

    def register(stakes: Stakes) -> Stakes:
        for action in actions:
            _terms[action].stakes.append(stakes)
        return stakes

    return register


@cache
def _discover() -> None:
    autodiscover_modules("questions")


def terms_of(action: Action | None) -> Terms:
    _discover()
    return _terms.get(action) or Terms()


def refusal(what_changed: object) -> Conflict:
    return Conflict(f"{what_changed} Nothing was done.")


def require_mark(action: Action | None, row: Any, about: str) -> None:
    terms = terms_of(action)
    if about != str(terms.mark(row)):
        raise refusal(terms.changed(row))
    if done := terms.done(row):
        raise refusal(done)


def ask(action: Action | None, rows: Sequence[Any]) -> dict[str, Any]:
    """What is at stake now, and the `seen` with which a request says yes to just that."""
    last_entry = AuditEntry.objects.aggregate(last=Max("pk", default=0))["last"]
    stakes, basis = _stakes(action, rows)
    return {"stakes": stakes, "seen": f"{last_entry}.{basis}"}


def require_seen(action: Action | None, rows: Sequence[Any], seen: str, actor: Actor) -> None:
    last_entry, _, basis_seen = seen.partition(".")
    if not last_entry.isdecimal() or len(last_entry) > 18:
        raise refusal("The value of seen is not one that a question gave.")
    since = AuditEntry.objects.filter(pk__gt=int(last_entry), target__in=map(str, rows))
    if entry := since.exclude(actor_kind=SYSTEM.kind).first():
        who = entry.actor if actor.has(Role.OPERATOR) else "somebody"
        raise refusal(f"Since you were asked, {who} has acted on {entry.target}: {entry.action}.")
    stakes, basis = _stakes(action, rows)
    if basis != basis_seen:
        now = " ".join(stakes) or f"It now concerns {listed([str(row) for row in rows]) or 'nothing'}."
        raise refusal(f"What is at stake has changed since you were asked. {now}")


def stakes_of(action: Action | None, rows: Sequence[Any]) -> list[Stake | str]:
    return [stake for source in terms_of(action).stakes for stake in source(rows) if stake] if rows else []


def _stakes(action: Action | None, rows: Sequence[Any]) -> tuple[list[str], str]:
    stakes = stakes_of(action, rows)
    return list(map(str, stakes)), digest((sorted(str(row.pk) for row in rows), stakes))
