from http import HTTPStatus


class CannotRun(Exception):
    """Trying again will not help until a person acts. The message says how."""


class Unreachable(Exception):
    """The server did not take a message, or its answer was lost."""

    def __init__(self, reason: str, code: str = "", status: int = 0) -> None:
        super().__init__(reason)
        self.code = code
        self.status = status  # of HTTP, if there was an answer


class NobodyListens(Unreachable):
    """The connection was refused."""


def is_server_down(error: Unreachable, is_direct: bool) -> bool:
    """Its own port refuses, or a proxy finds nothing behind it. A proxy's port that refuses says nothing of it."""
    return isinstance(error, NobodyListens) if is_direct else error.status == HTTPStatus.BAD_GATEWAY
