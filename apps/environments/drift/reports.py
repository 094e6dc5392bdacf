"""Takes in what an agent says of drift. A finding is cured only by a check that found its resource right."""

from collections.abc import Collection

from django.db.models import F, Q
from msgspec.structs import replace

from apps.agents.models import Agent, Host
from apps.core.changes import for_each_under_lock, writing
from apps.core.models import Restore
from apps.environments.drift import observations
from apps.environments.models import HostConfig, HostDrift
from apps.environments.observations import short_subject
from apps.environments.secrets import masking, secret_paths
from apps.findings import actions as findings
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate
from trimtab_agent.shared import drift, runs, wire
from trimtab_agent.shared.drift import DriftReport

_NOT_WATCHED = Q(host__retired_at__isnull=False) | Q(host__config__managed=False)
_MOVED = ~Q(environment=F("host__environment__name"))


def take_in(agent: Agent, report: DriftReport) -> wire.Message:
    report = masking.masked_drift(agent.host_id, report)
    if _next_state(agent.host_id, report):  # each agent repeats itself to a server that has restarted
        _store(agent.host_id, report)
    return wire.Message()


def _next_state(host_id: int, report: DriftReport) -> tuple[HostDrift, DriftReport] | None:
    """The row to save, and what the report proves. None if nothing would change."""
    host = Host.objects.select_related("environment", "config", "drift").defer("config__facts").get(pk=host_id)
    config = getattr(host, "config", None) or HostConfig(host=host)
    row = getattr(host, "drift", None) or HostDrift(host=host)
    before = row.environment, row.stored
    if report.environment not in ("", host.environment.name):
        report = DriftReport(unknown=f"It has yet to run in {host.environment}.", pause_order=report.pause_order)
    if report.paused and Restore.why_held():  # nobody chose this pause
        report = replace(report, paused=False, unknown="Trimtab holds all runs after a restore.")
    # A finding that stays open keeps its diff.
    earlier = row.report.differences if row.has_findings and row.environment == host.environment.name else ()
    kept = [each for each in earlier if report.unknown or each.subject in report.undecided]
    secret = secret_paths.secret_keys(config) if report.differences else ()
    row.report = _hiding(replace(report, differences=(*report.differences, *kept)[: drift.MOST_DIFFERENCES]), secret)
    row.environment = host.environment.name
    is_obeyed = config.pause_order.get("id") == report.pause_order
    return (row, report) if is_obeyed or before != (row.environment, row.stored) else None


@writing()
def _store(host_id: int, report: DriftReport) -> None:
    end_abandoned([host_id])
    if (state := _next_state(host_id, report)) is None or state[0].host.retired_at:
        return
    row, report = state
    host = row.host
    HostConfig.objects.filter(pk=host_id, pause_order__id=report.pause_order).update(pause_order={})
    observed = list(observations.of_report(host, report))
    observed += [observations.unwatched(host, report.impaired)] if report.impaired else []
    undecided = set(map(short_subject, report.undecided))
    findings.report(
        _scope(host_id),
        observed,
        lambda finding: _how_it_ended(finding, report, host),
        undecided=lambda finding: bool(report.unknown) or finding.subject in undecided,
    )
    row.has_findings = Finding.objects.open().filter(scope=_scope(host_id)).exists()
    row.save()


def _how_it_ended(finding: Finding, report: DriftReport, host: Host) -> str:
    if report.paused:
        what = "put in maintenance" if host.maintenance else "paused"
        return Deliberate(f"The host was {what}, so Trimtab has stopped looking. Nothing has put it right.")
    if finding.subject in map(short_subject, report.unmanaged):
        return Deliberate("The host's catalog no longer has it, so it stays as it is.")
    is_all_listed = report.count <= len(report.differences)
    if is_all_listed or finding.kind != Kind.RESOURCE_DRIFTED or finding.subject in map(short_subject, report.cleared):
        return ""
    return Deliberate("It is now counted among the host's other drifted resources.")


def end_abandoned(host_ids: Collection[int] | None = None) -> None:
    """For hosts whose agent will not speak of that drift again."""
    abandoned = HostDrift.objects.filter(_NOT_WATCHED | _MOVED, has_findings=True).select_related("host__environment")
    for_each_under_lock(abandoned if host_ids is None else abandoned.filter(pk__in=host_ids), _end)


def _end(row: HostDrift) -> None:
    if row.host.retired_at:
        why: str = Deliberate("Its host was retired.")
    elif row.environment != row.host.environment.name:
        why = Deliberate(f"Its host moved to {row.host.environment}.")
    else:
        why = "Its agent no longer runs with --configure."
    findings.report(_scope(row.pk), [], lambda _: why)
    row.report, row.has_findings = DriftReport(unknown=str(why)), False
    row.save()


def erase(environment: str, keys: Collection[str]) -> None:
    """What the diffs show of resources that have since been marked as sensitive."""

    def hide(row: HostDrift) -> None:
        row.report = _hiding(row.report, keys)
        row.save()

    for_each_under_lock(HostDrift.objects.filter(environment=environment, has_findings=True), hide)


def _hiding(report: DriftReport, keys: Collection[str]) -> DriftReport:
    def hidden(event: runs.Event) -> runs.Event:
        if event.type == "line" and runs.trace_key("file", event.path) in keys:
            event = replace(event, before=None, after=None, diff="")
        return secret_paths.hidden(event, keys)

    differences = (replace(each, events=tuple(map(hidden, each.events))) for each in report.differences)
    return replace(report, differences=tuple(differences))


def _scope(host_id: int) -> str:
    return f"drift/{host_id}"
