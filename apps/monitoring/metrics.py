"""Prometheus metrics. Their names and labels are part of the API, and no label takes a value from the fleet."""

import math
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apps.alerts.models import Delivery
from apps.monitoring import status
from apps.monitoring.status import System, read_system

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition() -> bytes:
    registry = CollectorRegistry()
    registry.register(_FromDatabase())
    return generate_latest(registry)


class _FromDatabase(Collector):
    def collect(self) -> Iterator[Metric]:
        system = read_system()
        for part in (_of_fleet, _of_server, _of_queues, _of_alerts):
            yield from part(system)


def _of_fleet(system: System) -> Iterator[Metric]:
    findings, held = ({f"{kind} {kind.severity}": n for kind, n in each.items()} for each in status.open_findings())
    yield _labelled("findings_open", "Open findings, muted ones included.", "kind severity", findings)
    yield _labelled("findings_in_maintenance", "Those whose hosts are all in maintenance.", "kind severity", held)
    yield _labelled("hosts", "Hosts in service.", "status", status.hosts())
    yield _plain("sync_agents_behind", "Live agents whose state differs from the server's.", system.sync.agents_behind)
    yield _plain("sync_lag_seconds", "How long the worst of those agents has differed.", system.sync.lag_seconds)


def _of_server(system: System) -> Iterator[Metric]:
    yield _labelled("build_info", "The version of the web process that answers.", "version", {system.version: 1})
    yield _plain("database_size_bytes", "The size of the database.", system.database.size_bytes)
    yield _plain("blind", "1 while a new fault would go unnoticed.", bool(system.cannot_tell))
    yield _plain("restore_held", "1 while a restored server waits for an admin to resume it.", system.restore_held)
    up = {each.name: each.up for each in system.processes}
    yield _labelled("process_up", "1 while this kind of process is at work.", "process", up)
    ages = {
        each.name: status.seconds_since(each.last_pulse_at) if each.last_pulse_at else math.inf
        for each in system.processes
    }
    yield _labelled("process_pulse_age_seconds", "Time since its last pulse; +Inf if it has had none.", "process", ages)


def _of_queues(system: System) -> Iterator[Metric]:
    ages = {each.name: math.inf if each.age_seconds is None else each.age_seconds for each in system.queues}
    yield _labelled("queue_age_seconds", "Time since a worker last served the queue; +Inf if none has.", "queue", ages)
    waiting = {each.name: each.waiting for each in system.queues if each.waiting is not None}
    yield _labelled("queue_waiting", "Instances that wait for a host, or deliveries not yet sent.", "queue", waiting)
    oldest = {q.name: status.seconds_since(q.oldest_waiting_since) for q in system.queues if q.name in waiting}
    yield _labelled("queue_oldest_waiting_seconds", "How long the oldest of those has waited.", "queue", oldest)


def _of_alerts(system: System) -> Iterator[Metric]:
    kept = {f"{each.channel} {state}": getattr(each, state) for each in system.deliveries for state in Delivery.State}
    yield _labelled("deliveries", "Deliveries that retention has not yet deleted.", "channel state", kept)
    yield _plain("alerting_up", "1 while a new fault would be noticed and reported.", not system.alerting_problem)
    if system.deadman.state != "off":
        answered = system.deadman.answered_at.timestamp() if system.deadman.answered_at else 0
        yield _plain("deadman_last_success_timestamp_seconds", "When the dead-man URL last took a ping.", answered)


def _plain(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"trimtab_{name}", meaning, value)


def _labelled(name: str, meaning: str, labels: str, values: Mapping[str, float]) -> Metric:
    """Labels, and each key's values for them, have spaces between."""
    family = GaugeMetricFamily(f"trimtab_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key.split(), value)
    return family
