"""Findings with one cause, taken together."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.urls import reverse
from django.utils import timezone

from apps.core.actor import Role
from apps.core.pages.cells import Button
from apps.core.questions import digest
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Quiet

_ROOTS = {Kind.ROLLOUT_HALTED.value, Kind.ENVIRONMENT_LOOP.value, Kind.IMAGE_FAILING.value}


@dataclass(frozen=True)
class Group:
    findings: list[Finding]  # the one that best explains the others comes first
    is_quiet: bool = False
    in_maintenance: bool = False  # all its hosts are

    @property
    def lead(self) -> Finding:
        return self.findings[0]

    @property
    def title(self) -> str:
        if len(self.findings) > 1 and self.lead.group_title:
            return self.lead.group_title
        more = sum(finding.kind == self.lead.kind for finding in self.findings) - 1
        return f"{self.lead} and {more:,} more" if more else str(self.lead)

    @property
    def severity(self) -> str:
        return min(finding.severity for finding in self.findings)

    @property
    def since(self) -> datetime:
        return min(finding.opened_at for finding in self.findings)

    @property
    def tally(self) -> list[str]:
        counts = Counter(finding.kind for finding in self.findings)
        return [f"{count:,} \N{MULTIPLICATION SIGN} {Kind(kind).label.lower()}" for kind, count in counts.items()]

    @property
    def has_one_remedy(self) -> bool:
        """Whether the first finding's remedy would cure them all."""
        return all(each.actions == self.lead.actions for each in self.findings if each.kind == self.lead.kind)

    @property
    def is_acknowledged(self) -> bool:
        return all(finding.acknowledged_at for finding in self.findings)

    @property
    def mark(self) -> str:
        """Differs once a finding has joined it, left it, or cleared and come back."""
        return digest(sorted((finding.pk, finding.occurrences) for finding in self.findings))

    @property
    def buttons(self) -> list[Button]:
        url = reverse("api:finding-acknowledge-group", args=[self.lead.pk])
        return [] if self.is_acknowledged else [Button("Acknowledge", url, Role.OPERATOR).about(self.mark)]

    @property
    def url(self) -> str:
        if len(self.findings) == 1:
            return self.lead.get_absolute_url()
        return f"{reverse('findings')}?state=&group={self.lead.group}"


def grouped(findings: Iterable[Finding]) -> list[Group]:
    """Worst first, then newest first."""
    members: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=_best_explanation_first):
        members.setdefault(finding.group, []).append(finding)
    groups = [Group(each) for each in members.values()]
    return sorted(groups, key=lambda group: (group.severity, -group.since.timestamp()))


def loud_then_quiet(findings: Iterable[Finding], quiet: Quiet) -> list[Group]:
    """What is muted or silenced forms groups of its own, so that planned work never stands for a real fault."""
    loud: list[Finding] = []
    held: list[Finding] = []
    for finding in findings:
        (held if finding.is_quiet(quiet) else loud).append(finding)
    return grouped(loud) + [
        Group(group.findings, True, all(each.is_in_maintenance(quiet.maintained) for each in group.findings))
        for group in grouped(held)
    ]


def group_of(finding: Finding) -> Group:
    """The open findings that are shown together with this one, in no order."""
    quiet = Quiet.at(timezone.now())
    is_quiet = finding.is_quiet(quiet)
    same_cause = Finding.objects.open().filter(group=finding.group).defer("evidence")
    return Group([each for each in same_cause if each.is_quiet(quiet) == is_quiet], is_quiet)


def _best_explanation_first(finding: Finding) -> tuple[object, ...]:
    """A halted rollout has the cure for its failed runs, and a service being down is always an effect.

    By name, an agent's trouble sorts before its services'. But first comes what still needs somebody.
    """
    is_root, is_effect = finding.kind in _ROOTS, finding.kind == Kind.SERVICE_DOWN
    need = (not finding.is_open, finding.is_open and finding.acknowledged_at is not None)
    return *need, not is_root, finding.severity, is_effect, finding.kind, finding.host, finding.subject
