"""Findings in timelines, and what changed just before one opened."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from apps.core.actor import Actor, Role
from apps.core.extensions import app_hooks
from apps.core.timeline import merging
from apps.core.timeline.entries import Entry, EntryKind, Strand, Subject, Words, first_line
from apps.findings.kinds import Kind
from apps.findings.models import Finding, FindingEvent

Event = FindingEvent.Kind
JUST_BEFORE = timedelta(hours=1)
MOST_CHANGES = 5
MOST_HOSTS = 20  # of a finding that spans several
_DRIFT_LAG = timedelta(seconds=5)  # a check can fail before the agent has compared the file that broke it
_AN_ALERTS_READER = Actor("system", "an alert's reader", Role.VIEWER)  # viewers read deliveries


def changes_before(finding: Finding, reader: Actor = _AN_ALERTS_READER) -> list[Entry]:
    """Newest first. Read at each call and never stored, since a run is often reported after the fault that it made."""
    named = [name for name in finding.hosts if name]
    if not (hosts := (named or [name for hooks in app_hooks() for name in hooks.hosts_behind(finding)])[:MOST_HOSTS]):
        return []
    changes = merging.changes_before(
        Subject(hosts, reader), finding.opened_at, JUST_BEFORE, MOST_CHANGES, but_for=finding.get_absolute_url()
    )
    return [each if each.host in (finding.host, "") else _with_host(each) for each in changes]


def _with_host(entry: Entry) -> Entry:
    return replace(entry, text=f"{entry.host}: {entry.text}")


def strands(subject: Subject) -> Iterator[Strand]:
    findings, drifted = _findings(subject), Q(kind=Kind.RESOURCE_DRIFTED)
    # A cause can quote a check's output, and then changes as often as that does.
    events = FindingEvent.objects.exclude(kind=Event.CHANGED).select_related("finding").defer("finding__evidence")
    describe = partial(_describe, subject.hosts[0])
    yield Strand(EntryKind.FINDING, events.filter(finding__in=findings.exclude(drifted)), "at", describe)
    of_drift = events.filter(finding__in=findings.filter(drifted))
    yield Strand(EntryKind.DRIFT, of_drift, "at", describe, changes=Q(kind=Event.OPENED), lag=_DRIFT_LAG)


def _findings(subject: Subject) -> QuerySet[Finding]:
    own = Q(host__in=subject.hosts)
    spanning = Q(*(Q(spanned__contains=json.dumps(name)) for name in subject.hosts), _connector=Q.OR)
    if service := subject.service:
        own &= Q(subject=service.id) | Q(kind__in=(Kind.AGENT_SILENT, Kind.RESOURCE_DRIFTED))
        spanning &= Q(subject__iexact=service.name)
    nearby = Finding.objects.filter(host__in=[*subject.hosts, ""]).alias(spanned=Cast("spans", TextField()))
    return nearby.filter(own | Q(spanning, host=""))


def _describe(host: str, event: FindingEvent) -> Words:
    finding, said = event.finding, first_line(event.text)
    host, url = finding.host or host, finding.get_absolute_url()
    if event.kind == Event.OPENED and finding.kind == Kind.RESOURCE_DRIFTED:
        return Words(host, event.text, url, "drifted", event.at - _DRIFT_LAG)
    what = f"{finding.get_kind_display()} ({finding.subject}) {event}" + (f" by {event.actor}" if event.actor else "")
    status = {Event.OPENED.value: finding.severity, Event.RESOLVED.value: "ended" if said else "resolved"}
    return Words(host, f"{what}: {said}" if said else f"{what}.", url, status.get(event.kind, ""))
