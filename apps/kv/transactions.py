"""What each of Consul's verbs does to a key. It works in memory, on entries that `store` has read and will save."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from trimtab_agent.shared.kv import Entry, Operation, Verb
from trimtab_agent.shared.text import quoted


class Declined(Exception):
    """A condition does not hold. Outside a transaction, that is the answer `false`."""


class NoSession(Declined):
    """Unlike the others it is an error, on which a client makes a new session."""


class Outcome(Struct, frozen=True):
    results: Sequence[Entry] = ()
    errors: Sequence[tuple[int, Declined]] = ()  # with the number of the operation; if any, nothing has changed
    index: int = 0  # a copy that has reached it shows all that the transaction saw and did


class Draft:
    """One transaction's changes, which count only if all of its operations succeed."""

    def __init__(
        self,
        index: int,
        before: Mapping[str, Entry],
        read_tree: Callable[[str], Mapping[str, Entry]],
        admits: Callable[[str, str], bool],
    ) -> None:
        """`before` has each key that is named, and `admits` says whether a session may acquire a key now."""
        self.index = index
        self.changed: dict[str, Entry] = {}
        self.deleted_trees: list[str] = []  # what `changed` has under one of them is newer
        self._before, self._read_tree, self._admits = before, read_tree, admits

    def run(self, operations: Sequence[Operation]) -> Outcome:
        results, errors = [], []
        for number, operation in enumerate(operations):
            try:
                results += self._run(operation)
            except Declined as error:
                errors.append((number, error))
        return Outcome([] if errors else results, errors)

    def _run(self, operation: Operation) -> list[Entry]:
        key, verb = operation.key, operation.verb
        if verb is Verb.GET_TREE:
            return self._get_tree(key)
        if verb is Verb.DELETE_TREE:
            self.changed = {name: entry for name, entry in self.changed.items() if not name.startswith(key)}
            self.deleted_trees.append(key)
            return []
        found = self._find(key, self._before)
        _require_conditions(operation, found)
        match verb:
            case Verb.GET | Verb.GET_OR_EMPTY:
                return [found or Entry(key)]
            case Verb.SET | Verb.CAS | Verb.LOCK | Verb.UNLOCK:
                found = self._set(operation, found)
            case Verb.DELETE | Verb.DELETE_CAS if found:
                self.changed[key] = found.tombstone(self.index)
                return []
        return [replace(found, value=b"")] if found else []

    def _find(self, key: str, before: Mapping[str, Entry]) -> Entry | None:
        entry = self.changed.get(key) or (None if key.startswith(tuple(self.deleted_trees)) else before.get(key))
        return None if entry is None or entry.deleted else entry

    def _get_tree(self, prefix: str) -> list[Entry]:
        before = self._read_tree(prefix)
        names = sorted({*before, *(name for name in self.changed if name.startswith(prefix))})
        return [entry for name in names if (entry := self._find(name, before))]

    def _set(self, operation: Operation, found: Entry | None) -> Entry:
        entry = found or Entry(operation.key, create_index=self.index)
        entry = replace(entry, value=operation.value, flags=operation.flags)
        if operation.verb is Verb.LOCK:
            entry = self._acquired(entry, operation.session)
        elif operation.verb is Verb.UNLOCK:
            entry = replace(entry, session="")
        if entry != found:  # as in Consul, to write what is there wakes nobody
            entry = self.changed[entry.key] = replace(entry, modify_index=self.index)
        return entry

    def _acquired(self, entry: Entry, session: str) -> Entry:
        if not self._admits(entry.key, session):
            raise Declined(f"failed to lock key {quoted(entry.key)} due to lock delay")
        if entry.session == session:
            return entry
        if entry.session:
            raise Declined(f"failed to lock key {quoted(entry.key)}, lock is already held")
        return replace(entry, session=session, lock_index=entry.lock_index + 1)


def _require_conditions(operation: Operation, found: Entry | None) -> None:
    """In Consul's words, which its clients show or look for."""
    index, holder = (found.modify_index, found.session) if found else (0, "")
    match operation.verb:
        case Verb.LOCK | Verb.UNLOCK if not operation.session:
            raise NoSession("missing session")
        case Verb.CAS if operation.index != index:
            problem = "failed to set key {key}, index is stale"
        case Verb.DELETE_CAS if found and operation.index != index:
            problem = "failed to delete key {key}, index is stale"
        case Verb.UNLOCK if operation.session != holder:
            problem = "failed to unlock key {key}, lock isn't held, or is held by another session"
        case Verb.GET if not found:
            problem = "key {key} doesn't exist"
        case Verb.CHECK_NOT_EXISTS if found:
            problem = "key {key} exists"
        case Verb.CHECK_INDEX if not found:
            problem = "failed to check index, key {key} doesn't exist"
        case Verb.CHECK_INDEX if operation.index != index:
            problem = f"failed index check for key {{key}}, current modify index {index} != {operation.index}"
        case Verb.CHECK_SESSION if not found:
            problem = "failed to check session, key {key} doesn't exist"
        case Verb.CHECK_SESSION if operation.session != holder:
            problem = "failed session check for key {key}, current session {holder} != {given}"
        case _:
            return
    raise Declined(problem.format(key=quoted(operation.key), holder=quoted(holder), given=quoted(operation.session)))
