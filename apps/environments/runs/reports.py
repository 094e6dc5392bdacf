"""Takes in what an agent says of its runs."""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from django.utils import timezone

from apps.agents.models import Agent, Host
from apps.core import audit, clocks
from apps.core.actor import Actor
from apps.core.changes import writing
from apps.environments.classification import departures
from apps.environments.models import Admission, Correction, HostConfig, Rollout, Run
from apps.environments.rollouts import leftovers, progress
from apps.environments.runs import declared_services, health
from apps.environments.secrets import masking, secret_paths
from apps.findings.observations import Deliberate
from apps.services.grants import grant
from trimtab_agent.shared import runs
from trimtab_agent.shared.text import storable_json

# The facts are large, and would be written back with the rest.
_hosts = Host.objects.select_related("environment__setup", "config").defer("config__facts")


def _config_of(agent: Agent) -> HostConfig:
    host = _hosts.get(pk=agent.host_id)
    return getattr(host, "config", None) or HostConfig(host=host)


@writing()
def take_state(agent: Agent, state: runs.ConfigState) -> None:
    config, pause = _config_of(agent), state.pause
    before = config.paused_until
    config.managed, config.session, config.awaited_from = True, agent.session, clocks.listened()
    config.paused_until = datetime.fromtimestamp(pause.until, UTC) if pause else None
    config.pause_ends = config.awaited_from + (pause.until - timezone.now().timestamp() if pause else 0)
    config.pause_reason = (f"{pause.by}: {pause.reason}" if pause.by else pause.reason) if pause else ""
    config.save()
    if config.paused_until != before:
        action, actor = "host.pause" if pause else "host.resume", Actor("agent", f"the agent on {config.host}")
        audit.record(
            actor, action, config.host, host=config.host.name, until=config.paused_until, reason=config.pause_reason
        )


def take_run(agent: Agent, report: runs.RunReport) -> None:
    _take_run(agent, masking.masked_run(agent.host_id, report))  # before the lock, since a report can be large


@writing()
def _take_run(agent: Agent, report: runs.RunReport) -> None:
    if Run.objects.filter(host=agent.host_id, report_id=report.id).exists():
        return
    config = _config_of(agent)
    # A host can speak only of its own environment's rollouts, or it could halt another's.
    rollout = config.host.environment.rollouts.filter(pk=report.rollout).first()
    revision = rollout.revision_id if rollout else ""
    report = secret_paths.cleaned(config, report, revision)
    secret_paths.note_run(config, report, revision)
    if report.trigger in runs.PARTIAL_TRIGGERS:  # history only: it is not the host's state, nor a rollout's evidence
        config.save()
        _stored(config, report, None)
        if report.trigger == runs.SERVICES_TRIGGER:
            health.report_findings(config)
        return
    departures.note_run(config, report)
    run = _stored(config, declared_services.amended(config, report), rollout)
    leftovers.note_leftovers(config, run, report)
    config.last_run, config.awaited_from, config.overdue = run, clocks.listened(), False
    config.order_done = max(config.order_done, report.order)
    config.save()
    if not (run.noop or run.error or run.cached_since):
        grant(agent.host_id, config.services)
    if run.rollout and not run.noop:
        progress.note_run(run.rollout, run)
    elif waiting := _rollout_that_lost_its_run(config, report):
        progress.note_run(waiting, run)
    if health.may_change_findings(run):
        has_only_left = report.left and not (report.rollout or report.outage)
        health.report_findings(config, Deliberate(f"It moved to {run.environment}.") if has_only_left else "")


def _rollout_that_lost_its_run(config: HostConfig, report: runs.RunReport) -> Rollout | None:
    """A run that fails before it learns its revision names none, yet it is the one that a rollout waits for."""
    if report.rollout or report.noop or report.outage or not report.error:
        return None
    rollouts = config.host.environment.rollouts.filter(state=Rollout.State.ROLLING)
    waiting = config.host.admissions.filter(outcome=Admission.Outcome.WAITING, rollout__in=rollouts).first()
    if waiting and report.order >= config.run_order:
        return waiting.rollout
    return None


def _stored(config: HostConfig, report: runs.RunReport, rollout: Rollout | None) -> Run:
    host, now = config.host, timezone.now()
    # A report can be from before a move, but no host may write in the history of an environment it was never in.
    was_there = report.environment == host.environment.name or report.environment in _former_environments(config)
    counts = {name: report.counts.get(name, 0) for name in (*runs.STATES, runs.SKIPPED)}
    run = Run.objects.create(
        report_id=report.id,
        host=host,
        environment=report.environment if was_there else host.environment.name,
        rollout=rollout,
        revision=rollout.revision_id if rollout else "",
        trigger=report.trigger,
        finished_at=min(datetime.fromtimestamp(report.finished, UTC), now),
        received_at=now,
        heard=None if report.cached_since is None else clocks.listened(),
        ordered_at=now,
        seconds=max(report.finished - report.started, 0),
        state=runs.state_of(counts, report.error),
        noop=report.noop,
        cached_since=None if report.cached_since is None else datetime.fromtimestamp(report.cached_since, UTC),
        resources=report.resources,
        counts=counts,
        summary=_summary(report, counts[runs.FAILED]),
        error=report.error,
        warnings=report.warnings,
        loop=report.loop,
        events=storable_json(msgspec.to_builtins(report.events)),
    )
    note_corrections(run, report.events)
    return run


def _former_environments(config: HostConfig) -> list[str | None]:
    return [
        config.granted_in.name if config.granted_in else None,
        config.last_run.environment if config.last_run else None,
    ]


def note_corrections(run: Run, events: Iterable[runs.Event]) -> None:
    put_back = {
        (event.type, event.path)
        for event in events
        if event.status == runs.CHANGED and event.change in (runs.CORRECTIVE, runs.BOTH)
    }
    Correction.objects.bulk_create(Correction(run=run, type=kind, path=path) for kind, path in sorted(put_back))


def _summary(report: runs.RunReport, failures: int) -> str:
    """One line: what follows it, such as a command's output, is for the run's page."""
    first = next((event for event in report.events if event.status == runs.FAILED), None)
    said = report.error or (f"{first.type} {first.path}: {first.message}" if first else "")
    line = said.strip().partition("\n")[0][:400].rstrip(".: ")
    return line and line + (f" (and {failures - 1} more)." if failures > 1 else ".")
