"""Stores a report as a run. Reports can come twice, out of order, or from a node whose clock is wrong."""

import uuid
from datetime import UTC, datetime, timedelta

import msgspec
from django.db.models import F

from apps.agents import watched
from apps.agents.liveness import Liveness
from apps.agents.models import Agent
from apps.core.changes import writing
from apps.environments.models import Run
from apps.environments.reports import note_corrections
from apps.puppet.models import Node
from apps.puppet.parsing.report import Report
from apps.puppet.reports import judging

CLOCK_SLACK = 60  # seconds that a node may be ahead before its run says so


@writing()
def record(report: Report, received_at: datetime) -> None:
    agent = watched.attach(Agent.Kind.PUPPET, report.node)
    report_id = uuid.uuid5(agent.pk, f"{report.node}/{report.transaction or report.started}")
    judging.bring_runs_along(agent)
    if agent.host.runs.filter(report_id=report_id).exists():
        return
    run = _stored(report, report_id, agent, received_at)
    _put_misdated_runs_in_order(agent)
    node = Node.objects.filter(agent=agent).first() or Node()
    node.agent = agent
    node.last_run = node.runs()[0]
    if node.last_run == run:  # an old report is no sign of life
        _note_life(node, report, received_at)
    node.save()
    judging.report_on(node)


def _stored(report: Report, report_id: uuid.UUID, agent: Agent, received_at: datetime) -> Run:
    def no_later_than_its_arrival(seconds: float) -> datetime:
        return datetime.fromtimestamp(seconds, UTC) if seconds < received_at.timestamp() else received_at

    is_ahead = report.started > received_at.timestamp() + CLOCK_SLACK
    misdated = ["The report is dated in the future, so it is listed by its arrival. Check the node's clock."]
    run = Run.objects.create(
        report_id=report_id,
        host=agent.host,
        source=Run.Source.PUPPET,
        agent=agent,
        environment=report.environment,
        revision=report.configuration_version,
        ordered_at=no_later_than_its_arrival(report.started),
        finished_at=no_later_than_its_arrival(report.started + report.seconds),
        received_at=received_at,
        seconds=report.seconds,
        state=report.state,
        noop=report.noop,
        resources=report.resources,
        counts=report.counts,
        pending_corrective=report.pending_corrective,
        summary=report.summary,
        error=report.error,
        warnings=report.warnings + (misdated if is_ahead else []),
        events=msgspec.to_builtins(report.events),
        logs=msgspec.to_builtins(report.logs),
    )
    note_corrections(run, report.events)
    return run


def _put_misdated_runs_in_order(agent: Agent) -> None:
    """A run dated in the future stands at its arrival, which can be after the start of one that arrives later."""
    runs = Run.objects.in_brief().filter(agent=agent)
    if newest := runs.filter(ordered_at__lt=F("received_at")).first():
        in_its_way = runs.filter(ordered_at__gte=newest.ordered_at, received_at__lt=newest.received_at)
        in_its_way.filter(ordered_at=F("received_at")).update(ordered_at=newest.ordered_at - timedelta(microseconds=1))


def _note_life(node: Node, report: Report, at: datetime) -> None:
    agent = node.agent
    agent.version, agent.last_seen, agent.last_in_step = report.puppet_version, at, at
    agent.save(update_fields=["version", "last_seen", "last_in_step"])
    watched.set_liveness(agent, Liveness.ALIVE)
    node.expected_since = at
    if node.silent_with_site:
        node.silent_with_site, node.returned_at = False, at
