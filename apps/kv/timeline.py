"""Lost locks, in their hosts' timelines."""

from collections.abc import Iterator

from django.urls import reverse

from apps.core.timeline.entries import EntryKind, Strand, Subject, Words
from apps.kv.models import LostLock
from trimtab_agent.shared.text import quoted


def strands(subject: Subject) -> Iterator[Strand]:
    yield Strand(EntryKind.LOCK, LostLock.objects.filter(node__in=subject.hosts), "at", _describe)


def _describe(lost: LostLock) -> Words:
    session = f"The session {quoted(lost.session_name)}" if lost.session_name else "A session"
    return Words(lost.node, f"{session} lost the lock {quoted(lost.key)}: {lost.why}.", reverse("locks"))
