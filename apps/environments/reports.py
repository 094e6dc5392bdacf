"""Takes in what an agent says of its runs."""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from django.utils import timezone

from apps.agents.models import Agent, Host
from apps.core import audit
from apps.core.actor import Actor
from apps.core.changes import writing
from apps.environments import judging, rolling
from apps.environments.models import Admission, Correction, HostConfig, Rollout, Run
from apps.environments.plain import plain
from apps.services.grants import grant
from trimtab_agent.shared import runs


@writing()
def take_state(agent: Agent, state: runs.ConfigState) -> None:
    config, pause = HostConfig.of(Host.objects.get(pk=agent.host_id)), state.pause
    before = config.paused_until if config.is_paused else None
    config.managed, config.session, config.expected_since = True, agent.session, timezone.now()
    config.paused_until = datetime.fromtimestamp(pause.until, UTC) if pause else None
    config.pause_reason = (f"{pause.by}: {pause.reason}" if pause.by else pause.reason) if pause else ""
    config.save()
    if config.paused_until != before:
        action, actor = "host.pause" if pause else "host.resume", Actor("agent", f"the agent on {config.host}")
        audit.record(
            actor, action, config.host, host=config.host.name, until=config.paused_until, reason=config.pause_reason
        )


@writing()
def take_run(agent: Agent, report: runs.RunReport) -> None:
    host = Host.objects.select_related("environment").get(pk=agent.host_id)
    if host.runs.filter(report_id=report.id).exists():
        return
    config = HostConfig.of(host)
    run = _stored(config, report)
    config.last_run, config.expected_since, config.overdue = run, timezone.now(), False
    config.order_done = max(config.order_done, report.order)
    config.save()
    if not (run.noop or run.error or run.cached_since):
        grant(host.pk, config.services)
    if run.rollout and not run.noop:
        rolling.note_run(run.rollout, run)
    elif waiting := _rollout_that_lost_its_run(config, report):
        rolling.note_run(waiting, run)
    judging.report_on(config)


def _rollout_that_lost_its_run(config: HostConfig, report: runs.RunReport) -> Rollout | None:
    """A run that fails before it learns its revision names none, yet it is the one that a rollout waits for."""
    if report.rollout or report.noop or report.outage or not report.error:
        return None
    rollouts = config.host.environment.rollouts.filter(state=Rollout.State.ROLLING)
    waiting = config.host.admissions.filter(outcome=Admission.Outcome.WAITING, rollout__in=rollouts).first()
    if waiting and (report.order >= config.run_order or report.started > waiting.at.timestamp()):
        return waiting.rollout
    return None


def _stored(config: HostConfig, report: runs.RunReport) -> Run:
    host, now = config.host, timezone.now()
    # A report can be from before a move, but no host may write in the history of an environment it was never in.
    former = (config.granted_in and config.granted_in.name, config.last_run and config.last_run.environment)
    # A host can speak only of its own environment's rollouts, or it could halt another's.
    rollout = Rollout.objects.filter(pk=report.rollout, environment=host.environment).first()
    counts = {name: report.counts.get(name, 0) for name in (*runs.STATES, runs.SKIPPED)}
    run = Run.objects.create(
        report_id=report.id,
        host=host,
        environment=report.environment if report.environment in former else host.environment.name,
        rollout=rollout,
        revision=rollout.revision_id if rollout else "",
        trigger=report.trigger,
        finished_at=min(datetime.fromtimestamp(report.finished, UTC), now),
        received_at=now,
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
        events=plain(msgspec.to_builtins(report.events)),
    )
    note_corrections(run, report.events)
    return run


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
