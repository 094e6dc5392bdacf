"""The server's state, read from the database alone, so that every web process gives the same answer.

Each function makes a fixed number of queries, and loads no row that a fleet has many of.
"""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import product
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import Count, Min, QuerySet
from django.db.models.functions import Greatest
from django.utils import timezone

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Host, HostStatus
from apps.alerts.health import why_alerting_is_down
from apps.alerts.models import Channel, DeadmanPing, Delivery
from apps.core import changes, pulses, queues, sight
from apps.core.models import Pulse, Restore
from apps.findings.kinds import Kind
from apps.findings.models import Finding, hosts_in_maintenance
from apps.hypervisors.models import Instance
from trimtab_agent import __version__


@dataclass(frozen=True)
class Database:
    engine: str
    version: str
    size_bytes: int
    change_index: int


@dataclass(frozen=True)
class Process:
    name: str
    up: bool
    last_pulse_at: datetime | None


@dataclass(frozen=True)
class Queue(Process):
    age_seconds: float | None  # None if it has not been served since the server was last away
    waiting: int | None  # None where the jobs keep no row for what is due
    oldest_waiting_since: datetime | None


@dataclass(frozen=True)
class Deliveries:
    channel: str
    pending: int
    sent: int
    failed: int


@dataclass(frozen=True)
class Deadman:
    state: str
    answered_at: datetime | None = None
    error: str = ""


@dataclass(frozen=True)
class Sync:
    agents_behind: int
    lag_seconds: float


@dataclass(frozen=True)
class System:
    version: str
    cannot_tell: str
    database: Database
    broker: str
    processes: list[Process]
    queues: list[Queue]
    sync: Sync
    deliveries: list[Deliveries]
    alerting_problem: str
    deadman: Deadman
    restore_held: bool


def read_system() -> System:
    problem, found = why_alerting_is_down(), sight.current_pulses()
    noted = dict(Pulse.objects.values_list("process", "at"))
    return System(
        version=__version__,
        cannot_tell=sight.why_blind(),
        database=database(),
        broker=broker(),
        processes=processes(noted, found.stopped),
        queues=job_queues(noted, found),
        sync=sync(),
        deliveries=deliveries(),
        alerting_problem=problem,
        deadman=deadman(bool(problem)),
        restore_held=Restore.holding() is not None,
    )


def database() -> Database:
    size = {
        "sqlite": "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()",
        "postgresql": "SELECT pg_database_size(current_database())",
    }
    with connection.cursor() as cursor:
        cursor.execute(size[connection.vendor])
        (size_bytes,) = cursor.fetchone()
    version = ".".join(map(str, connection.get_database_version()))
    return Database(connection.vendor, version, size_bytes, changes.current_index())


def broker() -> str:
    return "redis" if settings.BROKER_URL else "folder"


def processes(noted: dict[str, datetime], stopped: list[str]) -> list[Process]:
    of_worker = max((noted[queue] for queue in queues.ALL if queue in noted), default=None)
    return [
        Process(pulses.WEB, True, noted.get(pulses.WEB)),  # it is answering
        Process(pulses.WORKER, pulses.WORKER not in stopped, of_worker),
        Process(pulses.BEAT, pulses.BEAT not in stopped, noted.get(pulses.BEAT)),
    ]


def job_queues(noted: dict[str, datetime], found: pulses.Pulses) -> list[Queue]:
    rows = {
        queues.BUILDS: _backlog(Instance.objects.filter(state=Instance.State.PENDING), "state_since"),
        queues.ALERTS: _backlog(Delivery.objects.filter(state=Delivery.State.PENDING), "created_at"),
    }
    return [
        Queue(
            name, age < pulses.OVERDUE, noted.get(name), age if age < math.inf else None, *rows.get(name, (None, None))
        )
        for name, age in zip(queues.ALL, map(found.age, queues.ALL), strict=True)
    ]


def deliveries() -> list[Deliveries]:
    rows = Delivery.objects.order_by().values_list("state", "channel").annotate(Count("pk"))
    counts = dict.fromkeys(product(Delivery.State.values, Channel.values), 0) | {row[:2]: row[2] for row in rows}
    return [
        Deliveries(each, **{state: counts[state, each] for state in Delivery.State.values}) for each in Channel.values
    ]


def deadman(alerting_is_down: bool) -> Deadman:
    if not settings.DEADMAN_URL:
        return Deadman("off")
    last = DeadmanPing.objects.first() or DeadmanPing()
    state = "withheld" if alerting_is_down else "failed" if last.error else "active" if last.answered_at else "pending"
    return Deadman(state, last.answered_at, last.error)


def open_findings() -> tuple[dict[Kind, int], dict[Kind, int]]:
    """All, and those of them whose hosts are all in maintenance."""
    findings, maintained = Finding.objects.open().order_by(), hosts_in_maintenance()
    counts = dict(findings.values_list("kind").annotate(Count("pk")))
    near = findings.filter(host__in=[*maintained, ""]).only("kind", "state", "host", "spans") if maintained else ()
    held = Counter(each.kind for each in near if each.is_in_maintenance(maintained))
    return {kind: counts.get(kind, 0) for kind in Kind}, {kind: held[kind] for kind in Kind}


def hosts() -> dict[str, int]:
    counts = dict(Host.objects.in_service().with_status().order_by().values_list("status").annotate(Count("pk")))
    return {status: counts.get(status, 0) for status in HostStatus.values}


def sync() -> Sync:
    """Of the agents that are heard from, those whose state is not known to match the server's."""
    behind = Agent.objects.own().filter(liveness=Liveness.ALIVE, behind_since__isnull=False)
    count, since = _backlog(behind, Greatest("behind_since", "session_at"))
    return Sync(count, seconds_since(since))


def seconds_since(moment: datetime | None) -> float:
    return max(timezone.now() - moment, timedelta()).total_seconds() if moment else 0.0


def _backlog(rows: QuerySet, since: Any) -> tuple[int, datetime | None]:
    found = rows.aggregate(count=Count("pk"), oldest=Min(since))
    return found["count"], found["oldest"]
