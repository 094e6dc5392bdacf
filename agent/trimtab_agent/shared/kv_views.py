"""The keys of one scope, in memory, and the answers to reads of them. Agent and server both keep these."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Generic, NamedTuple, TypeVar

import msgspec

from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.consul_reads import read_headers
from trimtab_agent.shared.kv import Entry, Reach, Scope
from trimtab_agent.shared.kv_requests import KeyRead

T = TypeVar("T")
MOST_ANSWERS_KEPT = 4  # from one view
_BYTES_PER_VIEW, _BYTES_PER_ENTRY = 2000, 400  # about what they take besides their text
# A browser must not run a value as a page.
_RAW = {"Content-Type": "text/plain", "X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: dict[str, str]


class View:
    """A change costs what it changes, however large the scope."""

    def __init__(self, scope: Scope, entries: Iterable[Entry] = (), forgotten: int = 0) -> None:
        """`entries` has all tombstones above the index `forgotten`."""
        self.scope = scope
        self.index = 1  # of its last change
        self.forgotten = forgotten
        self.size = _BYTES_PER_VIEW + len(scope.name)
        self._entries: dict[str, Entry] = {}  # in the order of their changes
        self._tombstones: dict[str, int] = {}  # likewise
        self._locks: set[str] = set()
        self._bodies: dict[tuple[str, bool, str], bytes | None] = {}
        self.apply(entries)
        if not (scope.reach is Reach.KEY and self._entries):  # clients compare a key's index with its `ModifyIndex`
            self.index = max(self.index, forgotten)

    def apply(self, entries: Iterable[Entry]) -> None:
        """Each is at least as new as the one that it replaces."""
        for entry in sorted(entries, key=lambda each: each.modify_index):
            self._remove(entry.key)
            self._add(msgspec.structs.replace(entry, value=b"") if self.scope.reach is Reach.NAMES else entry)
        self._bodies.clear()

    def forget_deletions(self, up_to: int) -> None:
        for key, index in list(takewhile(lambda each: each[1] <= up_to, self._tombstones.items())):
            self._remove(key)
            self.forgotten = max(self.forgotten, index)

    def shows_a_lock(self, rights: Rights) -> bool:
        return any(rights.may_read("key", key) for key in self._locks)

    def changes_since(self, index: int, rights: Rights) -> list[Entry]:
        """With tombstones. It is complete only for an index that is not below `forgotten`."""
        return self._readable(
            takewhile(lambda each: each.modify_index > index, reversed(self._entries.values())), rights
        )

    def existing(self, rights: Rights) -> list[Entry]:
        return self._readable((each for each in self._entries.values() if not each.deleted), rights)

    def answer(self, read: KeyRead, rights: Rights, seconds_since_contact: float | None) -> Answer:
        asked = read.separator, read.raw, rights.fingerprint
        if asked not in self._bodies:
            if len(self._bodies) >= MOST_ANSWERS_KEPT:
                del self._bodies[next(iter(self._bodies))]
            self._bodies[asked] = self._body(read, self.existing(rights))
        headers = read_headers(self.index, seconds_since_contact)
        if (body := self._bodies[asked]) is None:
            del headers["Content-Type"]
            return Answer(404, b"", headers)
        return Answer(200, body, headers | _RAW if read.raw else headers)

    def _body(self, read: KeyRead, entries: list[Entry]) -> bytes | None:
        if not entries:
            return b"[]" if self.scope == (Reach.NAMES, "") else None
        if read.raw:
            return entries[0].value
        if self.scope.reach is Reach.NAMES:
            names = (
                _up_to(read.separator, name, len(self.scope.name)) for name in sorted(each.key for each in entries)
            )
            return msgspec.json.encode(list(dict.fromkeys(names)))
        return msgspec.json.encode([each.in_consuls_shape() for each in sorted(entries, key=lambda each: each.key)])

    def _readable(self, entries: Iterable[Entry], rights: Rights) -> list[Entry]:
        if rights.may_read_all("key", self.scope.name):
            return list(entries)
        return [each for each in entries if rights.may_read("key", each.key)]

    def _add(self, entry: Entry) -> None:
        self._entries[entry.key] = entry
        self.size += _size_of(entry)
        self.index = max(self.index, entry.modify_index)
        if entry.deleted:
            self._tombstones[entry.key] = entry.modify_index
        if entry.is_a_locks:
            self._locks.add(entry.key)

    def _remove(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= _size_of(entry)
            self._tombstones.pop(key, None)
            self._locks.discard(key)


def _size_of(entry: Entry) -> int:
    """With its part of one answer, where the value is in base64."""
    return _BYTES_PER_ENTRY + 2 * len(entry.key) + len(entry.value) * 7 // 3


def _up_to(separator: str, name: str, start: int) -> str:
    found = name.find(separator, start) if separator else -1
    return name if found < 0 else name[: found + len(separator)]


class ByScope(Generic[T]):
    """A value for each of many scopes. It finds those that cover a key without looking at the others."""

    def __init__(self) -> None:
        self.values: dict[Scope, T] = {}
        self._prefix_lengths: Counter[int] = Counter()

    def put(self, scope: Scope, value: T) -> None:
        if scope not in self.values and scope.reach is not Reach.KEY:
            self._prefix_lengths[len(scope.name)] += 1
        self.values[scope] = value

    def pop(self, scope: Scope) -> T:
        if scope.reach is not Reach.KEY:
            self._prefix_lengths[length := len(scope.name)] -= 1
            if not self._prefix_lengths[length]:
                del self._prefix_lengths[length]
        return self.values.pop(scope)

    def covering(self, key: str) -> Iterator[Scope]:
        prefixes = [key[:length] for length in self._prefix_lengths if length <= len(key)]
        above = (Scope(reach, prefix) for prefix in prefixes for reach in (Reach.TREE, Reach.NAMES))
        return (scope for scope in (Scope(Reach.KEY, key), *above) if scope in self.values)
