"""Runs down the sessions' TTLs and the lock delays."""

from django.db.models import F, QuerySet

from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import writing
from apps.kv import sessions
from apps.kv.models import LockDelay, Session
from apps.kv.sessions import SESSIONS_AT_ONCE, Ending


def run_down() -> bool:
    """Says whether any is still running."""
    now = clocks.listened()
    for rows in (Session.objects.all(), LockDelay.objects.all()):
        _start(rows, now)
    expired = Session.objects.filter(due__lte=now)
    for ids in batches(list(expired.values_list("pk", flat=True)), SESSIONS_AT_ONCE):
        with writing():  # read again, since a renewal may have come
            sessions.end([_expiry(session) for session in expired.filter(pk__in=ids)])
    if (over := LockDelay.objects.filter(due__lte=now)).exists():
        with writing():
            over.delete()
    return Session.objects.exclude(seconds=None).exists() or LockDelay.objects.exists()


def _start(rows: QuerySet, now: float) -> None:
    if (waiting := rows.filter(due=None, seconds__isnull=False, set_at__lt=now)).exists():
        with writing():
            waiting.update(due=F("seconds") + now)


def _expiry(session: Session) -> Ending:
    """A holder that renewed in time until it was cut off has had a whole TTL in which to be told."""
    return Ending(session, f"it was not renewed within its TTL of {session.ttl}", holder_knows=True)
