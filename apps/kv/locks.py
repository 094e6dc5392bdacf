"""Whether a session may acquire a key now."""

from collections.abc import Sequence

from trimtab_agent.shared.text import quoted


class InvalidSession(Exception):
    pass


class Gate:
    def __init__(self, acquires: Sequence[tuple[str, str]]) -> None:
        """Within `writing`, with the key and the session of each acquire in the group."""

    def admits(self, key: str, session: str) -> bool:
        raise InvalidSession(f"invalid session {quoted(session)}")
