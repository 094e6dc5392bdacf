"""A host's drift, for its page and for the page of each finding."""

from dataclasses import dataclass

import msgspec

from apps.agents.liveness import Liveness
from apps.agents.models import Host
from apps.core import sight
from apps.core.actor import Actor
from apps.core.extensions import FindingDetails, HostCard
from apps.core.pages.cells import Button
from apps.environments import buttons
from apps.environments.models import HostConfig, HostDrift
from apps.environments.models.runs import events_for
from apps.environments.observations import short_subject
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from trimtab_agent.shared.drift import DriftReport


@dataclass(frozen=True)
class DriftSummary:
    state: str  # unchanged, drifted, paused or unknown
    note: str
    report: DriftReport
    buttons: list[Button]


def cards(host: Host) -> list[HostCard]:
    row = HostDrift.objects.filter(host=host, host__config__managed=True).select_related("host__config").first()
    return [HostCard("runs", "environments/host_drift.html", _summary(host, row.host.config, row))] if row else []


def _summary(host: Host, config: HostConfig, row: HostDrift) -> DriftSummary:
    report, agent = row.report, host.own_agent()
    if host.maintenance:
        state, note = "paused", "Nothing is compared during maintenance."
    elif not (agent and agent.liveness == Liveness.ALIVE and agent.session):
        state, note = "unknown", "Its agent is not reporting."
    elif row.environment != host.environment.name:
        state, note = "unknown", f"It has yet to run in {host.environment}."
    elif report.paused:
        state, note = "paused", "Nothing is compared during a pause."
    elif why := report.unknown or sight.why_blind():
        state, note = "unknown", why
    else:
        state, note = "drifted" if report.count or report.undecided else "unchanged", report.impaired
    if config.pause_order:
        asked = "A pause" if config.pause_order["seconds"] else "The end of its pause"
        return DriftSummary(state, f"{note} {asked} is asked for.".strip(), report, [])
    offered = (
        [buttons.resume_host(host)] if report.may_resume else [] if config.is_paused else [buttons.pause_host(host)]
    )
    return DriftSummary(state, note, report, offered)


def finding_details(finding: Finding, actor: Actor) -> FindingDetails | None:
    if finding.kind != Kind.RESOURCE_DRIFTED or not finding.is_open:
        return None
    row = HostDrift.objects.filter(host__name=finding.host, host__retired_at=None).first()
    for difference in row.report.differences if row else ():
        if short_subject(difference.subject) == finding.subject:
            events = events_for(actor, list(msgspec.to_builtins(difference.events)))
            data = {"events": events, "more_events": difference.more_events}
            return FindingDetails("environments/finding_drift.html", data)
    return None
