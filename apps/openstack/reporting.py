"""Turns a diagnosis into findings. What a poll could not see stays as it was."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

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
from trimtab_agent.watch.openstack.verdicts import Verdict
from trimtab_agent.watch.text import shown

SOURCE = "openstack"
_LONGEST_RETRY = timedelta(minutes=2)


def findings_of(cloud: Cloud) -> QuerySet[Finding]:
    return Finding.objects.open().filter(scope=cloud.scope)


def is_unobserved(cloud: Cloud) -> bool:
    return findings_of(cloud).filter(kind=Kind.SOURCE_UNOBSERVED).exists()


def changes(cloud: Cloud, known: Known, diagnosis: Diagnosis, is_unobserved: bool) -> list[Change]:
    with snapshot():
        seen = _told_apart(cloud, list(_observed(cloud, known, diagnosis)))
        if is_unobserved:
            seen.append(observations.unobserved(cloud, diagnosis.coverage, diagnosis.why))
        endings = Endings(cloud, known, diagnosis, seen)
        return changes_in(cloud.scope, seen, endings.how_it_ended, SOURCE, endings.is_undecided)


def report_unread(cloud: Cloud) -> None:
    unread = observations.unobserved(cloud, cloud.coverage, cloud.gap)
    report(cloud.scope, [unread], source=SOURCE, undecided=lambda _: True)


def end_all(cloud: Cloud, why: str) -> None:
    report(cloud.scope, [], lambda _: Deliberate(f"{why} Whether this was cured is not known."), SOURCE)


def _observed(cloud: Cloud, known: Known, diagnosis: Diagnosis) -> Iterator[Observation]:
    retrying = {shown(host) for host, verdict in diagnosis.verdicts.items() if _awaits_retry(verdict, known)}
    found = [each for each in diagnosis.findings if each.kind != Kind.HYPERVISOR_SIDELINED or each.host not in retrying]
    down = {each.shared_cause for each in found if each.kind == Kind.AGENT_SILENT}
    rows = cloud.hosts.filter(name__in={each.host for each in found}).select_related("agent__host__environment")
    by_name = {row.name: row for row in rows}
    for each in found:
        yield observations.described(cloud, each, by_name.get(each.host), each.shared_cause in down)


def _awaits_retry(verdict: Verdict, known: Known) -> bool:
    """Nova is trying the server elsewhere, which will show in a moment whose fault it was."""
    return bool(verdict.failures) and all(
        each.build.attempts[-1].outcome == "running" and known.now - each.attempt.ended < _LONGEST_RETRY
        for each in verdict.failures
    )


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
