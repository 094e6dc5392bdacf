"""What people and tokens did, from the audit log, and so only for those who may read that."""

from collections.abc import Iterator

from django.db.models import Q
from django.urls import reverse
from django.utils.http import urlencode

from apps.core import audit
from apps.core.actor import Role
from apps.core.models import AuditEntry
from apps.core.timeline.entries import EntryKind, Strand, Subject, Words


def strands(subject: Subject) -> Iterator[Strand]:
    if not subject.reader.has(Role.OPERATOR):
        return
    # A finding's own events tell of these, and to viewers too.
    rows = AuditEntry.objects.filter(host__in=subject.hosts).exclude(action__startswith="finding.")
    if service := subject.service:
        rows = rows.filter(target__in=[*subject.hosts, service.id, service.name, *service.check_ids])
    yield Strand(EntryKind.ACTION, rows, "at", _describe, changes=~Q(action__startswith="silence."))


def _describe(entry: AuditEntry) -> Words:
    target = "" if entry.target == entry.host else f" of {entry.target}"
    detail = audit.detail_in_words(entry)
    only_it = urlencode({"host": entry.host, "since": entry.at.isoformat(), "until": entry.at.isoformat()})
    text = f"{entry.action}{target} by {entry.actor}" + (f" ({detail})" if detail else "")
    return Words(entry.host, text, f"{reverse('audit')}?{only_it}")
