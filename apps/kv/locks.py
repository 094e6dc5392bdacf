"""Whether a session may take a key that nobody holds."""

from collections.abc import Collection

from apps.core import clocks
from apps.core.sql import fetch, one_of
from apps.kv.models.sessions import EVERY_KEY, LockDelay, Session
from apps.kv.transactions import NoSession
from trimtab_agent.shared.text import quoted

_NOW = clocks.reading_sql(clocks.LISTENING)


class Gate:
    """For the acquires of one write, each a key and a session's ID. It holds only under that write's lock."""

    def __init__(self, acquires: Collection[tuple[str, str]]) -> None:
        self._sessions: set[str] = set()
        self._delayed: set[str] = set()
        if acquires:
            keys, ids = {EVERY_KEY, *(key for key, _ in acquires)}, {session_id for _, session_id in acquires}
            found = fetch(
                f"SELECT 1, id FROM {Session._meta.db_table} WHERE id IN {one_of(ids)} UNION ALL "
                f'SELECT 0, "key" FROM {LockDelay._meta.db_table} '
                f'WHERE "key" IN {one_of(keys)} AND (due IS NULL OR due > {_NOW})',
                *ids,
                *keys,
            )
            for is_session, name in found:
                (self._sessions if is_session else self._delayed).add(name)

    def admits(self, key: str, session_id: str) -> bool:
        """Not during a lock delay."""
        if session_id not in self._sessions:
            raise NoSession(f"invalid session {quoted(session_id)}")
        return self._delayed.isdisjoint((key, EVERY_KEY))
