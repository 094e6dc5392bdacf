"""Every write of a key. Transactions that wait together cost one read and one write of the table between them.

Whoever calls this has checked the caller's rights.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from django.utils import timezone
from msgspec.structs import replace

from apps.core import changes
from apps.core.actor import SYSTEM, Actor
from apps.kv import locks, rows
from apps.kv.auditing import Trail
from apps.kv.models.keys import KEYS_TOPIC
from apps.kv.rows import Written
from apps.kv.transactions import Declined, Draft, Outcome
from trimtab_agent.shared.kv import OF_TREES, Entry, Operation, Verb
from trimtab_agent.shared.text import quoted

MOST_TREE_BYTES, BYTES_A_KEY = 8 * 1024 * 1024, 1024  # that one transaction may get, since it can hold the lock


class Transaction(NamedTuple):
    """All of its operations take effect, or none."""

    actor: Actor
    operations: Sequence[Operation]
    host_id: int | None = None  # whose agent passed it on
    is_audited: bool = True  # False if the caller writes its own entry
    hidden_trees: Collection[str] = ()  # of which the caller may read nothing, so that they are not even loaded


def write(actor: Actor, *operations: Operation) -> Outcome:
    return write_all([Transaction(actor, operations)])[0]


@changes.writing()
def write_all(transactions: Sequence[Transaction]) -> list[Outcome]:
    group = _Group([operation for each in transactions for operation in each.operations], timezone.now())
    outcomes = [group.run(each) for each in transactions]
    group.save()
    return [replace(outcome, index=group.index) for outcome in outcomes]


@changes.snapshot()
def read(transaction: Transaction) -> Outcome:
    """One that writes nothing, and so needs no lock."""
    operations = transaction.operations
    before = _by_key(rows.named({each.key for each in operations if each.verb not in OF_TREES}))
    return Draft(0, before, _Trees(transaction).read, lambda _key, _session: False).run(operations)


def free(sessions: Collection[str], *, delete: bool) -> dict[str, str]:
    """Within `writing`. Releases or deletes the keys that these sessions hold, and returns who held each."""
    if not (held := rows.held_by(sessions)):
        return {}
    index = changes.own_index()
    freed = [each.tombstone(index) if delete else replace(each, session="", modify_index=index) for each in held]
    rows.save([Written(each, SYSTEM.name) for each in freed], timezone.now())
    changes.touch(KEYS_TOPIC)
    return {each.key: each.session for each in held}


class _Trees:
    """Those that one transaction gets."""

    def __init__(self, transaction: Transaction) -> None:
        self._hidden = transaction.hidden_trees
        self._bytes_left = MOST_TREE_BYTES

    def read(self, prefix: str) -> dict[str, Entry]:
        if prefix in self._hidden:
            return {}
        sizes = rows.sizes_under(prefix, most=max(self._bytes_left // BYTES_A_KEY + 1, 0))
        self._bytes_left -= sum(sizes) + BYTES_A_KEY * len(sizes)
        if self._bytes_left < 0:
            raise Declined(f"the tree {quoted(prefix)} is more than a transaction can get: read it with ?recurse")
        return _by_key(rows.existing_under(prefix))


class _Group:
    def __init__(self, operations: Sequence[Operation], now: datetime) -> None:
        self.index = changes.current_index()
        self._now = now
        self._trail = Trail(now)
        self._gate = locks.Gate([(each.key, each.session) for each in operations if each.verb is Verb.LOCK])
        names = {each.key for each in operations if each.verb not in OF_TREES}
        found = rows.named_with_writers(names, since=self._trail.today)
        self._entries = _by_key([each.entry for each in found])
        self._writers = {each.entry.key: each.by for each in found}
        self._unsaved: set[str] = set()

    def run(self, transaction: Transaction) -> Outcome:
        if any(each.verb is Verb.GET_TREE for each in transaction.operations):
            self._save_entries()
        # With a shared index, a compare-and-set could miss the second of two writes in one group.
        draft = Draft(changes.own_index(), self._entries, _Trees(transaction).read, self._gate.admits)
        outcome = draft.run(transaction.operations)
        if not outcome.errors:
            for prefix in draft.deleted_trees:
                self._delete_tree(prefix, draft.index, transaction)
            for entry in draft.changed.values():
                self._keep(entry, transaction)
        return outcome

    def save(self) -> None:
        self._save_entries()
        self._trail.save()

    def _keep(self, entry: Entry, transaction: Transaction) -> None:
        key, actor = entry.key, transaction.actor
        before = Written(self._entries[key], self._writers[key]) if key in self._entries else None
        if transaction.is_audited:
            self._trail.note_change(actor, transaction.host_id, entry, before)
        self._entries[key], self._writers[key] = entry, actor.name
        self._unsaved.add(key)
        self.index = changes.touch(KEYS_TOPIC)

    def _delete_tree(self, prefix: str, index: int, transaction: Transaction) -> None:
        self._save_entries()
        if count := rows.delete_under(prefix, index, transaction.actor.name, self._now):
            self._entries |= {key: old.tombstone(index) for key, old in self._entries.items() if key.startswith(prefix)}
            if transaction.is_audited:
                self._trail.note_tree(transaction.actor, transaction.host_id, prefix, count)
            self.index = changes.touch(KEYS_TOPIC)

    def _save_entries(self) -> None:
        rows.save([Written(self._entries[key], self._writers[key]) for key in self._unsaved], self._now)
        self._unsaved.clear()


def _by_key(entries: Sequence[Entry]) -> dict[str, Entry]:
    return {entry.key: entry for entry in entries}
