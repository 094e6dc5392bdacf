"""Tokens' last use. It is gathered in memory and written in batches, outside the audit log and the change index."""

import threading

from django.utils import timezone

from apps.access.models import Token

_used: set[str] = set()
_lock = threading.Lock()


def note(digest: str) -> None:
    with _lock:
        _used.add(digest)


def flush() -> None:
    with _lock:
        digests = list(_used)
        _used.clear()
    if digests:
        Token.objects.filter(digest__in=digests).update(last_used_at=timezone.now())
