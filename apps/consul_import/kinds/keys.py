from collections.abc import Collection

from apps.consul_import.kinds.base import Copier, digest
from apps.core.actor import Actor
from apps.core.errors import Conflict
from apps.kv import rows, store
from trimtab_agent.shared.consul_import import MOST_ITEMS, Batch, Key
from trimtab_agent.shared.kv import Operation, Verb


class Keys(Copier):
    shape = Key
    at_once = MOST_ITEMS

    def __init__(self, batch: Batch, actor: Actor) -> None:
        super().__init__(batch, actor)
        self._held: set[str] = set()
        self._operations: list[Operation] = []

    def marks(self, ids: Collection[str]) -> dict[str, str]:
        entries = [entry for entry in rows.named(ids) if not entry.deleted]
        self._held = {entry.key for entry in entries if entry.session}
        return {entry.key: digest((entry.value, entry.flags)) for entry in entries}

    def mark(self, thing: Key) -> str:
        return digest((thing.value or b"", thing.flags))

    def write(self, id: str, thing: Key | None) -> None:
        if id in self._held:
            raise Conflict("A session holds it as a lock in Trimtab.")
        operation = Operation(Verb.SET, id, thing.value or b"", thing.flags) if thing else Operation(Verb.DELETE, id)
        self._operations.append(operation)

    def finish(self) -> None:
        if self._operations:
            store.write_all([store.Transaction(self.actor, self._operations, is_audited=False)])
