"""Turns a diagnosis into findings. What a poll could not see stays as it was."""

from collections.abc import Iterator
from dataclasses import replace

from django.db.models import QuerySet

from apps.core.changes import snapshot
from apps.findings.actions import Change, changes_in, report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation
from apps.openstack import observations
from apps.openstack.endings import Endings
from apps.openstack.models import Cloud
from trimtab_agent.watch.openstack.diagnosis import Diagnosis
from trimtab_agent.watch.openstack.known import Known

SOURCE = "openstack"


def findings_of(cloud: Cloud) -> QuerySet[Finding]:
    return Finding.objects.open().filter(scope=cloud.scope)


def is_unobserved(cloud: Cloud) -> bool:
    return findings_of(cloud).filter(kind=Kind.SOURCE_UNOBSERVED).exists()


def changes(cloud: Cloud, known: Known, diagnosis: Diagnosis, is_unobserved: bool) -> list[Change]:
    with snapshot():
        seen = _told_apart(cloud, list(_observed(cloud, diagnosis)))
        if is_unobserved:
            seen.append(observations.unobserved(cloud, diagnosis.coverage, diagnosis.why))
        endings = Endings(cloud, known, diagnosis, seen)
        return changes_in(cloud.scope, seen, endings.how_it_ended, SOURCE, endings.is_undecided)


def report_unread(cloud: Cloud) -> None:
    unread = observations.unobserved(cloud, cloud.coverage, cloud.gap)
    report(cloud.scope, [unread], source=SOURCE, undecided=lambda _: True)


def end_all(cloud: Cloud, why: str) -> None:
    report(cloud.scope, [], lambda _: Deliberate(f"{why} Whether this was cured is not known."), SOURCE)


def _observed(cloud: Cloud, diagnosis: Diagnosis) -> Iterator[Observation]:
    found = diagnosis.findings
    down = {each.shared_cause for each in found if each.kind == Kind.AGENT_SILENT}
    rows = cloud.hosts.filter(name__in={each.host for each in found}).select_related("agent__host__environment")
    by_name = {row.name: row for row in rows}
    for each in found:
        yield observations.described(cloud, each, by_name.get(each.host), each.shared_cause in down)


def _told_apart(cloud: Cloud, seen: list[Observation]) -> list[Observation]:
    """Regions can share an image. The second cloud in which it fails puts its own name before the ID."""
    if not any(each.kind == Kind.IMAGE_FAILING for each in seen):
        return seen
    failing = Finding.objects.open().filter(source=SOURCE, kind=Kind.IMAGE_FAILING)
    scopes = dict(failing.values_list("subject", "scope"))

    def named(each: Observation) -> Observation:
        own = f"{cloud}/{each.subject}"
        is_shared = own in scopes or scopes.get(each.subject, cloud.scope) != cloud.scope
        return replace(each, subject=own) if each.kind == Kind.IMAGE_FAILING and is_shared else each

    return [named(each) for each in seen]
