"""Whether this process can store what it is told, and if not, why."""

import errno
import tempfile
import time
from dataclasses import dataclass

from django.conf import settings
from django.db import InterfaceError, InternalError, OperationalError, connection

from apps.core.sealing import BrokenSeal

# The database's fault and not the request's. To Django, PostgreSQL's refusal to write on a standby is internal.
UNUSABLE = (InterfaceError, InternalError, OperationalError)
LOST_DATABASE = "The server cannot reach its database."
FULL_DISK = "The server's disk is full, so nothing can be stored. Free some space, and it goes on by itself."
_CAUSES = {  # by SQLite's name for the error, or PostgreSQL's code
    "SQLITE_FULL": FULL_DISK,
    "SQLITE_IOERR": "The database's disk refuses to read or write. It may be full or failing.",
    "SQLITE_READONLY": "The database's file is read-only, so nothing can be stored.",
    "SQLITE_BUSY": "Another process holds the database's write lock, and may be frozen.",
    "25006": "The database is read-only, as during a failover, so nothing can be stored.",
    "42501": "The database's user lacks a right. Make it the owner of the database, which needs TEMPORARY too.",
    "53100": "The database's disk is full, so nothing can be stored. Free some space, and it goes on by itself.",
}
STALLED_SECONDS = 10


class UnwritableFolder(OperationalError):
    pass


def explain(error: BaseException) -> str:
    """In words that anyone may see. The driver's own can name hosts and users."""
    if isinstance(error, UnwritableFolder | BrokenSeal):
        return str(error)
    code = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "sqlite_errorname", "")
    defect = f"This web process keeps failing with {type(error).__name__}. Its log has the details; restart it."
    otherwise = LOST_DATABASE if isinstance(error, UNUSABLE) else defect
    return next((cause for known, cause in _CAUSES.items() if code.startswith(known)), otherwise)


def try_disks() -> None:
    """On a full disk, a change of one row still fits in the database's files. So this asks for new room."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("CREATE TEMPORARY TABLE IF NOT EXISTS probe (mark integer) ON COMMIT DELETE ROWS")
            # The table is empty, but only this resets its age: autovacuum skips a temporary one.
            cursor.execute("TRUNCATE probe")
            cursor.execute("INSERT INTO probe VALUES (1)")
    if connection.vendor == "sqlite" or not settings.BROKER_URL:
        _try_data_folder()


def _try_data_folder() -> None:
    try:
        with tempfile.TemporaryFile(buffering=0, dir=settings.DATA_DIR) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise UnwritableFolder(FULL_DISK if is_full else f"The data folder takes no write: {error.strerror}.") from None


@dataclass
class _Duty:
    done_at: float
    failure: str = ""


class Duties:
    """What a web process must keep doing for its answers to be current. Other processes have none."""

    def __init__(self) -> None:
        self._duties: dict[str, _Duty] = {}

    def done(self, what: str) -> None:
        self._duties[what] = _Duty(time.monotonic())

    def failed(self, what: str, why: str) -> None:
        self._duties.setdefault(what, _Duty(time.monotonic())).failure = why

    def end(self) -> None:
        self._duties.clear()

    def trouble(self) -> str:
        for what, duty in list(self._duties.items()):
            if duty.failure:
                return duty.failure
            if time.monotonic() - duty.done_at > STALLED_SECONDS:
                return (
                    f"This web process has waited over {STALLED_SECONDS} s to {what}. "
                    "The database is overloaded, or a frozen process holds its write lock."
                )
        return ""


duties = Duties()
