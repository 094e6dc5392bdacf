"""Which changes of keys go into the audit log. A value never does.

Programs rewrite their keys every few seconds, and the log is kept for a year. So of a token's changes it leaves out
those of locks, and repeats. Each key names its last writer in any case.
"""

from collections import Counter
from datetime import datetime
from functools import lru_cache

from apps.agents.models import Host
from apps.core import audit
from apps.core.actor import Actor
from apps.core.models import AuditEntry
from apps.kv.rows import Written
from trimtab_agent.shared.kv import Entry

MOST_AN_HOUR = 100  # for one token, in one web process


@lru_cache(maxsize=1)
def _changes_by_token(_hour: datetime) -> Counter[str]:
    """The write lock guards it."""
    return Counter()


class Trail:
    """The entries of one group of writes."""

    def __init__(self, now: datetime) -> None:
        hour = now.replace(minute=0, second=0, microsecond=0)
        self._counts = _changes_by_token(hour)
        self.today = hour.replace(hour=0)
        self._entries: list[tuple[AuditEntry, int | None]] = []

    def note_change(self, actor: Actor, host_id: int | None, entry: Entry, before: Written | None) -> None:
        """`before` names its writer only if that was today."""
        is_new = before is None or before.entry.deleted
        is_repeat = before is not None and before.by == actor.name and not entry.deleted
        was_a_setting = before is not None and not is_new and not before.entry.is_a_locks  # which flags cannot hide
        if actor.kind == "token" and (is_repeat or (entry.is_a_locks and not was_a_setting)):
            return
        action = "delete" if entry.deleted else "create" if is_new else "update"
        self._add(actor, f"key.{action}", entry.key, host_id, index=entry.modify_index)

    def note_tree(self, actor: Actor, host_id: int | None, prefix: str, count: int) -> None:
        self._add(actor, "key.delete-tree", prefix or "every key", host_id, keys=count)

    def save(self) -> None:
        if not self._entries:
            return
        names = dict(Host.objects.filter(pk__in={key for _, key in self._entries if key}).values_list("pk", "name"))
        for entry, host_id in self._entries:
            if host_id in names:
                entry.detail["through"] = names[host_id]  # not its `host`, or it would count as a change of that
        AuditEntry.objects.bulk_create(entry for entry, _ in self._entries)

    def _add(self, actor: Actor, action: str, target: str, host_id: int | None, **detail: object) -> None:
        listed = 0
        if actor.kind == "token":
            listed = self._counts[actor.key]
            self._counts[actor.key] += 1
        if listed < MOST_AN_HOUR:
            self._entries.append((audit.entry(actor, action, target, "", detail), host_id))
        elif listed == MOST_AN_HOUR:
            why = f"It has changed {MOST_AN_HOUR} keys in this hour. The rest of the hour is left out."
            self._entries.append((audit.entry(actor, "key.unlisted", target, "", {"why": why}), host_id))
