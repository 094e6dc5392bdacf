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
