"""Checks' changes in timelines, and a service's own timeline."""

from collections.abc import Iterator

from django.db.models import Q
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.http import urlencode

from apps.agents.timeline import host_keys
from apps.core.actor import Actor
from apps.core.timeline.entries import EntryKind, OfService, Strand, Subject, Words, first_line
from apps.core.timeline.views import TimelinePage, TimelineViewSet
from apps.services.models import CheckChange, Service
from trimtab_agent.shared.services import LIVENESS_CHECK, is_maintenance
from trimtab_agent.shared.text import quoted


def strands(subject: Subject) -> Iterator[Strand]:
    rows = CheckChange.objects.filter(host__in=host_keys(subject)).select_related("host")
    if subject.service:
        rows = rows.filter(service_id__in=[subject.service.id, ""])  # its host's own checks count for it too
    added = Q(previous="") & ~Q(check_id=LIVENESS_CHECK)
    yield Strand(EntryKind.CHECK, rows, "at", _describe, changes=added)


def _describe(change: CheckChange) -> Words:
    check, said = f"The check {quoted(change.check_id)}", first_line(change.output)
    status = change.status
    if is_maintenance(change.check_id):
        text, status = f"{change.service_id or 'The host'} left discovery.", "maintenance"
    elif change.previous:
        text = f"{check} went from {change.previous} to {change.status}" + (f": {said}" if said else ".")
    else:
        text = f"{check} was added."
    history = urlencode({"host": change.host.name, "check_id": change.check_id, "until": change.at.isoformat()})
    return Words(change.host.name, text, f"{reverse('check-changes')}?{history}", status)


def subject_of(service: Service, reader: Actor) -> Subject:
    checks = [check.id for check in service.report().checks]
    return Subject([service.host.name], reader, OfService(service.service_id, service.name, checks))


class ServiceTimelineViewSet(TimelineViewSet):
    """Its host's timeline, without what concerns only other services or guests."""

    def whose(self) -> Subject:
        return subject_of(get_object_or_404(Service.objects.in_fleet(), pk=self.kwargs["key"]), self.actor)


class ServiceTimelinePage(TimelinePage):
    section = "services"

    def whose(self) -> tuple[Subject, Service]:
        service = get_object_or_404(Service.objects.in_fleet(), pk=self.kwargs["pk"])
        return subject_of(service, self.actor), service
