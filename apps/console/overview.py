"""The first page: what is wrong, since when, why, and what to press."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from apps.agents.models import HostStatus
from apps.console.first_steps import first_steps
from apps.console.host_map import Region, host_map
from apps.core import sight
from apps.core.actor import Role
from apps.core.pages.chart import count_by_hour, day_chart
from apps.findings.briefs import load_leads, open_briefs
from apps.findings.groups import loud_then_quiet
from apps.findings.kinds import Kind, Severity
from apps.findings.models import Finding, FindingEvent, Quiet
from apps.findings.views import ShowsFindings
from apps.services.models import Service

MOST_GROUPS = 20


@dataclass(frozen=True)
class Tile:
    label: str
    count: int
    url: str
    tone: str


class Overview(ShowsFindings):
    template_name = "console/overview.html"
    title = "Overview"
    section = "overview"

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if self.actor.role == Role.TENANT:
            return redirect("instances")
        return super().dispatch(request, *args, **kwargs)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        now = timezone.now()
        findings = open_briefs()
        quiet = Quiet.at(now)
        groups = loud_then_quiet(findings, quiet)
        load_leads(groups[:MOST_GROUPS])
        regions = host_map(HostStatus.UNKNOWN if sight.why_blind() else HostStatus.HEALTHY)
        opened = FindingEvent.objects.filter(kind=FindingEvent.Kind.OPENED)
        steps = first_steps(now) if self.actor.has(Role.ADMIN) else []
        return super().get_context_data(
            steps=steps,
            next_step=next((step for step in steps if not step.is_done), None),
            alert_grace=settings.ALERT_GRACE,
            tiles=_tiles(findings, regions, quiet.maintained),
            groups=groups[:MOST_GROUPS],
            more_groups=len(groups[MOST_GROUPS:]),
            kinds=_kinds(findings),
            finding_count=len(findings),
            host_count=sum(region.count for region in regions),
            service_count=Service.objects.in_fleet().count(),
            regions=regions,
            chart=day_chart(count_by_hour(opened, "at", "finding__severity", now), Severity.values, now),
        )


def _kinds(findings: list[Finding]) -> list[tuple[str, Kind, int]]:
    """Critical ones first. In a large fleet, one kind can fill the list of causes and hide the others."""
    counts = Counter((each.severity, each.kind) for each in findings).most_common()
    counts.sort(key=lambda pair: pair[0][0] != Severity.CRITICAL)
    return [(severity, Kind(kind), count) for (severity, kind), count in counts]


def _tiles(findings: list[Finding], regions: list[Region], maintained: frozenset[str]) -> list[Tile]:
    kinds = Counter(each.kind for each in findings if not each.is_in_maintenance(maintained))

    def of_kind(label: str, kind: Kind) -> Tile:
        return Tile(label, kinds[kind], f"{reverse('findings')}?kind={kind}", "bad")

    degraded = sum(region.counts[HostStatus.DEGRADED] for region in regions)
    return [
        of_kind("Zombie services", Kind.SERVICE_ZOMBIE),
        of_kind("Services down", Kind.SERVICE_DOWN),
        of_kind("Silent agents", Kind.AGENT_SILENT),
        of_kind("Failed runs", Kind.RUN_FAILED),
        Tile("Degraded hosts", degraded, f"{reverse('hosts')}?status={HostStatus.DEGRADED}", "warn"),
    ]
