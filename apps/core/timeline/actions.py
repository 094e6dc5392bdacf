"""What people and tokens did, from the audit log, and so only for those who may read that."""

from collections.abc import Iterator

from django.db.models import Q
from django.urls import reverse
from django.utils.http import urlencode

from apps.core import audit
from apps.core.actor import Role
from apps.core.models import AuditEntry
from apps.core.timeline import deeds
from apps.core.timeline.entries import EntryKind, Strand, Subject, Words

_WORDS = deeds.ON_A_HOST | deeds.ON_AN_ENVIRONMENT
_KEYS = ("agent", "id")  # of rows, which tell a reader nothing


def strands(subject: Subject) -> Iterator[Strand]:
    if not subject.reader.has(Role.OPERATOR):
        return
    # A finding's own events tell of these, and to viewers too.
    rows = AuditEntry.objects.filter(host__in=subject.hosts).exclude(action__startswith="finding.")
    if service := subject.service:
        rows = rows.filter(target__in=[*subject.hosts, service.id, service.name, *service.check_ids])
    yield Strand(EntryKind.ACTION, rows, "at", describe, changes=~Q(action__startswith="silence."))


def describe(entry: AuditEntry) -> Words:
    """An agent names its own acts, so a newer one may send an action that has no words here."""
    words = _WORDS.get(entry.action)
    done = words.format(entry.target) if words else f"{entry.action} was done to {entry.target}"
    said = {name: value for name, value in entry.detail.items() if value not in audit.EMPTY and name not in _KEYS}
    detail = audit.in_words(said)
    only_it = urlencode({"host": entry.host, "since": entry.at.isoformat(), "until": entry.at.isoformat()})
    text = f"{done} by {entry.actor}" + (f" ({detail})." if detail else ".")
    return Words(entry.host, text, f"{reverse('audit')}?{only_it}")
