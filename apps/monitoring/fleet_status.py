"""What is wrong in the fleet, or in a part of it, with one verdict that a script can act on."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db import models
from django.utils import timezone

from apps.agents.models import Host, HostStatus
from apps.alerts.health import why_alerts_are_stuck
from apps.alerts.models import Route
from apps.core import sight
from apps.core.changes import snapshot
from apps.core.models import Restore
from apps.core.questions import Stake
from apps.findings.briefs import load_leads, open_briefs
from apps.findings.groups import Group, loud_then_quiet
from apps.findings.kinds import Kind, Severity
from apps.findings.models import Finding, Quiet, Silence
from apps.maintenance.services import served_only_on

NO_HOST = "No host is in service, so nothing is watched."
_OF_EVERY_HOST = (Kind.SOURCE_UNOBSERVED, Kind.CERTIFICATE_EXPIRING)  # where they name none: any host may be unseen


class Result(models.TextChoices):
    OK = "ok"
    WARNING = "warning"
    CRITICAL = "critical"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Notice:
    """Something to know that is no finding."""

    text: str
    is_warning: bool = True


@dataclass(frozen=True)
class Tally:
    kind: str
    label: str
    severity: str
    count: int


@dataclass(frozen=True)
class FleetStatus:
    at: datetime
    result: str
    cannot_tell: str
    notices: list[Notice]
    hosts: dict[str, int]
    findings: dict[str, int]
    kinds: list[Tally]
    cause_count: int
    causes: list[Group]
    silences: list[Silence]


@snapshot()
def read_status(
    part: Silence, *, finding: int | None = None, limit: int | None = None, skip_quiet: bool = False
) -> FleetStatus:
    """`part` is not saved, and selects as a silence does. `finding` keeps only the cause that it belongs to."""
    now = timezone.now()
    is_whole = not (part.host or part.labels or part.environment)
    hosts, everywhere, quiet = _hosts_in(part), open_briefs(), Quiet.at(now)
    names, environments = {name for name, *_ in hosts}, {environment for _, environment, *_ in hosts}
    findings = [each for each in everywhere if is_whole or _concerns(each, part, names, environments)]
    groups = loud_then_quiet(findings, quiet)
    if finding is not None:
        groups = [group for group in groups if any(each.pk == finding for each in group.findings)]
    quiet_count = sum(len(group.findings) for group in groups if group.is_quiet)
    groups = [group for group in groups if not (skip_quiet and group.is_quiet)]
    load_leads(groups[:limit])

    counted = [each for group in groups for each in group.findings]
    severities, statuses = Counter(each.severity for each in counted), Counter(status for *_, status in hosts)
    unwell = {name for name, *_, status in hosts if status in (HostStatus.SILENT, HostStatus.DEGRADED)}
    notices = _notices(
        unexplained=len(unwell - {each.host for each in findings}),
        left_out=sum(map(_is_nowhere, everywhere)) - sum(map(_is_nowhere, findings)),
    )
    notices += _of_maintenance({name for name, *_, status in hosts if status == HostStatus.MAINTENANCE})
    nothing_seen = NO_HOST if is_whole else f"No host matches {part}."
    cannot_tell = sight.why_blind() or ("" if hosts or findings else nothing_seen)
    return FleetStatus(
        at=now,
        result=_result(cannot_tell, severities, notices),
        cannot_tell=cannot_tell,
        notices=notices,
        hosts={status: statuses[status] for status in HostStatus.values},
        findings={**{severity: severities[severity] for severity in Severity.values}, "quiet": quiet_count},
        kinds=_kinds(counted),
        cause_count=len(groups),
        causes=groups[:limit],
        silences=[each for each in quiet.silences if is_whole or _overlaps(each, part, hosts)],
    )


def _hosts_in(part: Silence) -> list[tuple[str, str, dict[str, str], str]]:
    rows = Host.objects.in_service().with_status().order_by()
    rows = rows.values_list("name", "environment__name", "labels", "status")
    return [row for row in rows if part.covers_place(*row[:3])]


def _concerns(finding: Finding, part: Silence, hosts: set[str], environments: set[str]) -> bool:
    """One that spans hosts concerns a part that has any of them, and one of an environment each of its hosts."""
    if not hosts.isdisjoint(finding.hosts) or part.covers(finding, finding.host):
        return True
    if any(finding.hosts):
        return False
    return finding.environment in environments or (bool(hosts) and finding.kind in _OF_EVERY_HOST)


def _overlaps(silence: Silence, part: Silence, hosts: list[tuple[str, str, dict[str, str], str]]) -> bool:
    """On a host, or on one of that description that has yet to join."""
    covers_all = silence.covers_place(part.host, part.environment, part.labels)
    return covers_all or any(silence.covers_place(*host[:3]) for host in hosts)


def _is_nowhere(finding: Finding) -> bool:
    return not (finding.environment or any(finding.hosts))


def _notices(unexplained: int, left_out: int) -> list[Notice]:
    notices = [Notice(Restore.why_held())]
    # To alert nobody may be a choice. A route that does not work is not.
    notices.append(Notice(why_alerts_are_stuck(), is_warning=Route.objects.filter(enabled=True).exists()))
    if unexplained:
        notices.append(Notice(f"Hosts that are silent or degraded, with no finding of their own: {unexplained:,}."))
    if left_out:
        notices.append(Notice(f"Open findings of no host or environment, left out here: {left_out:,}.", False))
    return [each for each in notices if each.text]


def _of_maintenance(names: set[str]) -> list[Notice]:
    """It was planned, and so is no warning. But no finding says that these services are down."""
    if not names:
        return []
    hosts = [host for host in Host.objects.in_maintenance() if host.name in names]
    stakes = [
        Stake("Hosts in maintenance", names),
        Stake("Services of theirs with no healthy instance left", served_only_on(hosts)),
    ]
    return [Notice(str(each), is_warning=False) for each in stakes if each]


def _result(cannot_tell: str, severities: Counter[str], notices: list[Notice]) -> Result:
    """While Trimtab is blind, even what it lists may have been cured."""
    if cannot_tell:
        return Result.UNKNOWN
    if severities[Severity.CRITICAL]:
        return Result.CRITICAL
    return Result.WARNING if severities[Severity.WARNING] or any(each.is_warning for each in notices) else Result.OK


def _kinds(findings: list[Finding]) -> list[Tally]:
    counts = Counter((each.kind, each.severity) for each in findings)
    tallies = [Tally(kind, Kind(kind).label, severity, count) for (kind, severity), count in counts.items()]
    return sorted(tallies, key=lambda each: (each.severity, -each.count, each.kind))
