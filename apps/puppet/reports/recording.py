"""Stores a report as a run. Reports can come twice, out of order, or from a node whose clock is wrong."""

import uuid
from dataclasses import astuple
from datetime import UTC, datetime, timedelta

import msgspec

from apps.agents import watched
from apps.agents.liveness import Liveness
from apps.agents.models import Agent
from apps.core.changes import writing
from apps.environments.models import Run
from apps.environments.runs.reports import note_corrections
from apps.puppet.models import Node
from apps.puppet.parsing.report import Report
from apps.puppet.reports import node_findings, ordering

CLOCK_SLACK = 60  # seconds that a node's clock may be off before its run says so
_BY_ARRIVAL = "so it is listed by its arrival. Check the clocks of the node and of this server."
_AN_INSTANT = timedelta(microseconds=1)


@writing()
def record(report: Report, received_at: datetime, heard: float) -> None:
    agent = watched.attach(Agent.Kind.PUPPET, report.node)
    report_id = uuid.uuid5(agent.pk, f"{report.node}/{report.transaction or report.started}")
    node_findings.bring_runs_along(agent)
    if agent.host.runs.filter(report_id=report_id).exists():
        return
    node = Node.objects.filter(agent=agent).first() or Node(heard=heard)
    node.agent = agent
    before = ordering.Timeline(node.heard, node.started, node.old_started, node.old_heard)
    is_newest, after = ordering.place(before, ordering.Arrival(report.started, received_at.timestamp(), heard))
    node.heard, node.started, node.old_started, node.old_heard = astuple(after)
    run = _stored(report, report_id, agent, received_at, _place_in_lists(node, report, received_at, is_newest))
    if is_newest:  # an old report is no sign of life
        node.last_run = run
        _note_life(node, report, received_at)
    node.save()
    node_findings.report_on(node)


def _place_in_lists(node: Node, report: Report, received_at: datetime, is_newest: bool) -> datetime:
    """Its own date, unless that would list the node's runs out of order."""
    began = _no_later_than(received_at, report.started)
    latest = node.runs().values_list("ordered_at", flat=True).first()
    if latest is None:
        return began
    if not is_newest:
        return min(began, latest - _AN_INSTANT)
    if began >= latest:
        return began
    node.runs().filter(ordered_at__gt=received_at).update(ordered_at=received_at - _AN_INSTANT)
    return received_at


def _no_later_than(arrival: datetime, seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC) if seconds < arrival.timestamp() else arrival


def _stored(report: Report, report_id: uuid.UUID, agent: Agent, received_at: datetime, ordered_at: datetime) -> Run:
    finished, misdated = report.started + report.seconds, []
    if report.started > received_at.timestamp() + CLOCK_SLACK:
        misdated = [f"The report is dated in the future, {_BY_ARRIVAL}"]
    elif finished < ordered_at.timestamp() - CLOCK_SLACK:
        misdated = [f"The report is dated before earlier ones, {_BY_ARRIVAL}"]
    run = Run.objects.create(
        report_id=report_id,
        host=agent.host,
        source=Run.Source.PUPPET,
        agent=agent,
        environment=report.environment,
        revision=report.configuration_version,
        ordered_at=ordered_at,
        finished_at=max(ordered_at, _no_later_than(received_at, finished)),
        received_at=received_at,
        seconds=report.seconds,
        state=report.state,
        noop=report.noop,
        resources=report.resources,
        counts=report.counts,
        pending_corrective=report.pending_corrective,
        summary=report.summary,
        error=report.error,
        warnings=report.warnings + misdated,
        events=msgspec.to_builtins(report.events),
        logs=msgspec.to_builtins(report.logs),
    )
    note_corrections(run, report.events)
    return run


def _note_life(node: Node, report: Report, at: datetime) -> None:
    agent = node.agent
    agent.version, agent.last_seen, agent.last_in_step = report.puppet_version, at, at
    agent.save(update_fields=["version", "last_seen", "last_in_step"])
    watched.set_liveness(agent, Liveness.ALIVE)
    if node.silent_with_site:
        node.silent_with_site, node.returned = False, node.heard
