"""The first page: what is wrong, since when, why, and what to press."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from apps.agents.models import Host, HostStatus
from apps.core.actor import Role
from apps.core.pages.base import LivePage
from apps.core.pages.chart import last_day
from apps.findings.groups import grouped
from apps.findings.kinds import Kind, Severity
from apps.findings.models import Finding, FindingEvent, Silence
from apps.services.models import Service

MOST_GROUPS = 20
MOST_CELLS = 400  # of one environment; the troubled come first


@dataclass(frozen=True)
class Tile:
    label: str
    count: int
    url: str
    tone: str


class Overview(LivePage):
    template_name = "console/overview.html"
    title = "Overview"
    section = "overview"

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if self.actor.role == Role.TENANT:
            return redirect("instances")
        return super().dispatch(request, *args, **kwargs)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        now = timezone.now()
        findings = list(Finding.objects.open().defer("evidence"))
        silences = list(Silence.objects.in_force(now))
        groups = [(group, all(each.is_quiet(silences) for each in group.findings)) for group in grouped(findings)]
        groups.sort(key=lambda pair: pair[1])
        hosts = list(Host.objects.in_service().with_status().values_list("environment__name", "name", "status"))
        opened = FindingEvent.objects.filter(kind=FindingEvent.Kind.OPENED)
        return super().get_context_data(
            tiles=_tiles(findings, [status for _, _, status in hosts]),
            groups=groups[:MOST_GROUPS],
            more_groups=len(groups[MOST_GROUPS:]),
            finding_count=len(findings),
            host_count=len(hosts),
            service_count=Service.objects.in_fleet().count(),
            host_map=_host_map(hosts),
            chart=last_day(opened, "at", "finding__severity", Severity.values, now),
        )


def _tiles(findings: list[Finding], statuses: list[str]) -> list[Tile]:
    def of_kind(label: str, kind: Kind) -> Tile:
        return Tile(label, sum(each.kind == kind for each in findings), f"{reverse('findings')}?kind={kind}", "bad")

    degraded = statuses.count(HostStatus.DEGRADED)
    return [
        of_kind("Zombie services", Kind.SERVICE_ZOMBIE),
        of_kind("Services down", Kind.SERVICE_DOWN),
        of_kind("Silent agents", Kind.AGENT_SILENT),
        of_kind("Failed runs", Kind.RUN_FAILED),
        Tile("Degraded hosts", degraded, f"{reverse('hosts')}?status={HostStatus.DEGRADED}", "warn"),
    ]


def _host_map(hosts: list[tuple[str, str, str]]) -> list[dict[str, Any]]:
    environments = []
    for environment, members in groupby(sorted(hosts), key=lambda host: host[0]):
        cells = [(name, status) for _, name, status in members]
        if len(cells) > MOST_CELLS:
            cells.sort(key=lambda cell: cell[1] == HostStatus.HEALTHY)
        shown, rest = cells[:MOST_CELLS], cells[MOST_CELLS:]
        environments.append({"name": environment, "count": len(cells), "cells": shown, "more": len(rest)})
    return environments
