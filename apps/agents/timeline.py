"""A host's timeline."""

from collections.abc import Iterator

from django.db.models import Q
from django.http import Http404

from apps.agents.models import Host
from apps.core.actor import Role
from apps.core.models import AuditEntry
from apps.core.timeline import actions, deeds
from apps.core.timeline.entries import EntryKind, Strand, Subject
from apps.core.timeline.views import TimelinePage, TimelineViewSet

_MOST_EDITS = 200  # searched for a move, and each must be decrypted


def host_keys(subject: Subject) -> list[int]:
    """Given these, and not a join, a database reads a host's rows from an index in their order."""
    return list(Host.objects.filter(name__in=subject.hosts).order_by().values_list("pk", flat=True))


def environment_actions(subject: Subject) -> Iterator[Strand]:
    """What was done to a host's environment since the host came into it."""
    if not subject.reader.has(Role.OPERATOR):
        return
    edits = AuditEntry.objects.filter(host__in=subject.hosts, action__in=("host.classify", "host.update"))
    moved = {each.host: each.at for each in list(edits[:_MOST_EDITS])[::-1] if "environment" in each.detail}
    stays = [
        _on_environment(host.environment.name) & Q(at__gte=max(host.joined_at, moved.get(host.name, host.joined_at)))
        for host in Host.objects.in_service().filter(name__in=subject.hosts)
    ]
    if stays:
        rows = AuditEntry.objects.filter(Q(*stays, _connector=Q.OR), host="", action__in=deeds.ON_AN_ENVIRONMENT)
        yield Strand(EntryKind.ACTION, rows, "at", actions.describe, changes=Q())


def _on_environment(name: str) -> Q:
    """Itself, its Puppet classes, and its secrets and rollouts, as each is named."""
    return Q(target__in=(name, f"environment {name}")) | Q(target__endswith=f" in {name}")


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
