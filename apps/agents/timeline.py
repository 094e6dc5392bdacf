"""A host's timeline."""

from django.http import Http404

from apps.agents.models import Host
from apps.core.timeline.entries import Subject
from apps.core.timeline.views import TimelinePage, TimelineViewSet


def host_keys(subject: Subject) -> list[int]:
    """Given these, and not a join, a database reads a host's rows from an index in their order."""
    return list(Host.objects.filter(name__in=subject.hosts).order_by().values_list("pk", flat=True))


def _host(name: str) -> Host:
    """A retired one too, whose history is still asked for."""
    if host := Host.objects.known_as(name) or Host.objects.filter(name=name).first():
        return host
    raise Http404("No host has this name.")


class HostTimelineViewSet(TimelineViewSet):
    """What has happened on a host, newest first. People's actions are for operators."""

    def whose(self) -> Subject:
        return Subject([_host(self.kwargs["name"]).name], self.actor)


class HostTimelinePage(TimelinePage):
    section = "hosts"

    def whose(self) -> tuple[Subject, Host]:
        host = _host(self.kwargs["name"])
        return Subject([host.name], self.actor), host
