"""What the server last said of this host, which holds while it is away."""

import contextlib
from collections.abc import Iterable

import msgspec

from trimtab_agent.config.folder import WRITE_LOCK, ConfigData
from trimtab_agent.shared.resources import Resource
from trimtab_agent.shared.runs import Assignment, ConfigOrders, RenderAsk

LAST_ASSIGNMENT = "standing.json"
ORDERS = "orders.json"
CATALOG = "catalog.json"
UNSETTLED = "unsettled.json"


class LastAssignment(msgspec.Struct, frozen=True):
    environment: str = ""
    rollout: int = 0
    revision: str = ""
    order: int = 0  # the last `ConfigOrders.run` that a run has taken up


class Catalog(msgspec.Struct, frozen=True):
    assignment: Assignment
    resources: tuple[Resource, ...]
    received: float
    abandoned: tuple[int, ...] = ()
    kept: tuple[int, ...] = ()
    secrets: tuple[str, ...] = ()
    render_ask: RenderAsk | None = None  # if a template calls services()


class Part(msgspec.Struct, frozen=True):
    """What a partial run is to apply."""

    trigger: str  # one of PARTIAL_TRIGGERS
    rollout: int  # nothing is run unless the cached catalog is of this one
    keys: tuple[str, ...] = ()
    updates: tuple[Resource, ...] = ()  # these first replace their namesakes in the cached catalog
    secrets: tuple[str, ...] = ()  # the values that `updates` hold
    error: str = ""  # why there are no `updates`, for the run to report


class _Secrets(msgspec.Struct, frozen=True):
    secrets: tuple[str, ...] = ()


def last_assignment(folder: ConfigData) -> LastAssignment:
    return folder.recall(LAST_ASSIGNMENT, LastAssignment) or LastAssignment()


def orders(folder: ConfigData) -> ConfigOrders | None:
    return folder.recall(ORDERS, ConfigOrders)


def note_polled_orders(folder: ConfigData, polled: ConfigOrders) -> None:
    with folder.locked(WRITE_LOCK):
        folder.keep(ORDERS, polled)


def note_assignment(folder: ConfigData, assignment: Assignment, order: int, known: ConfigOrders | None) -> None:
    """`known` is what `orders` gave before the server was asked. What a poll has brought since may be newer."""
    if not is_same_rollout(last_assignment(folder), assignment):
        forget_catalog(folder)
    try:
        with folder.locked(WRITE_LOCK):
            if orders(folder) == known:
                folder.keep(ORDERS, assignment.orders)
    except OSError:
        forget_catalog(folder)  # or it would be enforced offline, in spite of a pause that could not be noted
        raise
    folder.keep(LAST_ASSIGNMENT, LastAssignment(assignment.environment, assignment.rollout, assignment.revision, order))


def note_environment(folder: ConfigData, environment: str) -> None:
    """A new session names it too, which is all that a paused host hears of a move."""
    if last_assignment(folder).environment != environment:
        with contextlib.suppress(OSError):
            forget_catalog(folder)


def cached_catalog(folder: ConfigData) -> Catalog | None:
    catalog = folder.recall(CATALOG, Catalog)
    return catalog if catalog and is_same_rollout(last_assignment(folder), catalog.assignment) else None


def cached_secrets(folder: ConfigData) -> tuple[str, ...]:
    return (folder.recall(CATALOG, _Secrets) or _Secrets()).secrets


def cache_catalog(folder: ConfigData, catalog: Catalog) -> None:
    folder.write(CATALOG, catalog)


def forget_catalog(folder: ConfigData) -> None:
    folder.forget(CATALOG)


def unsettled(folder: ConfigData) -> frozenset[str]:
    """The keys of the resources that runs have not brought about: failed, skipped, or in noop pending."""
    return frozenset(folder.recall(UNSETTLED, list[str]) or ())


def note_unsettled(folder: ConfigData, keys: Iterable[str]) -> None:
    with contextlib.suppress(OSError):
        folder.keep(UNSETTLED, sorted(keys))


def is_same_rollout(one: LastAssignment | Assignment, other: Assignment) -> bool:
    return (one.environment, one.rollout) == (other.environment, other.rollout)
