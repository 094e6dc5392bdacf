"""Trimtab's own account of time, by which every silence, deadline and grace is measured.

The wall clock can step, and runs on while Trimtab is away, so it only dates things for people. A wait begins with a
reading of one of these two clocks, in seconds, and is over once the clock is that much further.
"""

import time
from typing import NamedTuple

from django.db import connection
from django.db.models import Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.core.models import Clock

LISTENING, UPTIME = "listening", "uptime"
_ORIGIN, _DOUBTED_UNTIL = "date origin", "date doubted"  # a name has at most 16 characters
_LAST_BREAK = "last break"
_DAY = 86400
_TABLE = Clock._meta.db_table


def listened() -> float:
    """Runs while some web process hears agents and stores what they say. For all that Trimtab waits to be told."""
    return _read(LISTENING)


def uptime() -> float:
    """Runs while any of the server's processes can write. For what the worker does by itself: polls, grace, retries."""
    return _read(UPTIME)


def reading(name: str) -> Coalesce:
    """For use within a query."""
    return Coalesce(Subquery(Clock.objects.filter(name=name).values("seconds")), 0.0)


def reading_sql(name: str) -> str:
    """The same for plain SQL, given one of the names above."""
    return f"COALESCE((SELECT seconds FROM {_TABLE} WHERE name = '{name}'), 0)"


def _read(name: str) -> float:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT seconds FROM {_TABLE} WHERE name = %s", [name])
        row = cursor.fetchone()
    return row[0] if row else 0.0


def advance(name: str, seconds: float) -> None:
    """A clock that is already further stays where it is."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {_TABLE} (name, seconds) VALUES (%s, %s) "
            f"ON CONFLICT (name) DO UPDATE SET seconds = excluded.seconds WHERE {_TABLE}.seconds < excluded.seconds",
            [name, seconds],
        )


def note_break() -> None:
    """Trimtab has been away. The listening clock does not show that, since it stood still."""
    advance(_LAST_BREAK, listened())


def has_broken_off_since(listened_then: float) -> bool:
    return Clock.objects.filter(name=_LAST_BREAK, seconds__gte=listened_then).exists()


def is_date_credible() -> bool:
    """Not for a day after it has leapt ahead, or a clock that was set to a wrong year would erase all history."""
    up = uptime()
    origin = timezone.now().timestamp() - up
    last, _ = Clock.objects.get_or_create(name=_ORIGIN, defaults={"seconds": origin})
    if origin - last.seconds > _DAY:
        advance(_DOUBTED_UNTIL, up + _DAY)
    Clock.objects.filter(name=_ORIGIN).update(seconds=origin)
    return up >= _read(_DOUBTED_UNTIL)


class _Lap(NamedTuple):
    seconds: float
    at: float


class Stopwatch:
    """One process's part in running a clock.

    It adds the time since its own last lap to the reading that it saw then. So time that several processes have
    seen counts once, and they need no clock in common.
    """

    def __init__(self, name: str, longest_lap: float) -> None:
        self._name = name
        self._longest_lap = longest_lap  # after a longer one, this process was frozen or cut off
        self._last: _Lap | None = None

    def is_running(self, at: float) -> bool:
        return self._last is not None and at - self._last.at <= self._longest_lap

    def lap(self) -> float:
        """Returns the clock's reading."""
        seconds = _read(self._name)
        at = time.monotonic()  # only now, or what another process added during a slow read would count again
        if self._last and self.is_running(at) and (own := self._last.seconds + at - self._last.at) > seconds:
            advance(self._name, seconds := own)
        self._last = _Lap(seconds, at)
        return seconds

    def stop(self) -> None:
        """The time until the next lap does not count."""
        self._last = None
