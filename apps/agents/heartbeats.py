"""Heartbeats, gathered in the gateway and stored in batches: at 10,000 agents, single writes would take over a core."""

import json
import logging
import time
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.agents.liveness import LATE, Liveness
from apps.agents.models import Agent
from apps.core import clocks, pulses
from apps.core.changes import writing
from apps.core.limits import Busy
from apps.core.live import DatabaseThreads
from trimtab_agent.shared import wire

log = logging.getLogger(__name__)
LARGE_FLEET = 650  # agents; fewer can all come back at once
RETURNS_A_SECOND = 130  # agents that one process can take back, beside its steady work
LONGEST_RETURN = 8  # heartbeat periods


class Heard(IntEnum):
    """Of two in one batch, the higher stands."""

    OUT_OF_STEP = 0
    KEPT_WAITING = 1  # its report got here and was refused as busy, so the delay is no silence of its own
    IN_STEP = 2


class Heartbeats:
    def __init__(self) -> None:
        self.flush_seconds = min(1.0, settings.HEARTBEAT_SECONDS / 4)
        self.fleet_size = 0
        self._heard: dict[UUID, Heard] = {}
        self._last_flush: float | None = None
        self._is_failing = False
        self._listening = clocks.Stopwatch(clocks.LISTENING, settings.HEARTBEAT_SECONDS)
        self._uptime = clocks.Stopwatch(clocks.UPTIME, pulses.OVERDUE)
        self._gap_ended: datetime | None = None  # while the fleet is returning from it
        self._database = DatabaseThreads(1)  # its own, so that a queue of reports does not look like silence

    def note(self, agent_id: UUID, heard: Heard) -> None:
        self._heard[agent_id] = max(heard, self._heard.get(agent_id, heard))

    def reply(self, out_of_step: tuple[str, ...] = (), is_direct: bool = True) -> wire.HeartbeatReply:
        return wire.HeartbeatReply(settings.HEARTBEAT_SECONDS, out_of_step, self.return_seconds, is_direct)

    def require_storing(self) -> None:
        """Another web process may still reach the database, and keep the clock running. Agents must try that one."""
        if self._is_failing:
            raise Busy("This web process cannot store heartbeats, since it cannot reach the database.")

    def is_fleet_large(self) -> bool:
        return self.fleet_size > LARGE_FLEET

    @property
    def return_seconds(self) -> float:
        """Over how long the agents spread their return after an outage."""
        if not self.is_fleet_large():
            return 0.0
        return min(self.fleet_size / RETURNS_A_SECOND, LONGEST_RETURN * settings.HEARTBEAT_SECONDS)

    async def flush(self) -> None:
        heard, self._heard, taken_at = self._heard, {}, timezone.now()
        last_flush, self._last_flush = self._last_flush, None
        try:
            await self._database(lambda: self._store(heard, taken_at, last_flush))
        except DatabaseError:
            self._is_failing = True
            raise
        self._last_flush, self._is_failing = time.monotonic(), False

    def _store(self, heard: dict[UUID, Heard], taken_at: datetime, last_flush: float | None) -> None:
        self.fleet_size = Agent.objects.own().count()
        if self._gap_ended and not self._is_fleet_returning(self._gap_ended):
            self._gap_ended = None
        with writing():
            if _is_a_gap(last_flush):
                self._gap_ended = timezone.now()
            _stamp(heard)
            self._uptime.lap()
            self._listening.lap()
            if self._gap_ended:
                self._listening.stop()
                pulses.note(pulses.WEB, after_a_gap=True)
            else:
                pulses.note(pulses.WEB, at=taken_at)  # what came during the wait for the lock is not stored yet

    def _is_fleet_returning(self, gap_ended: datetime) -> bool:
        """Agents that wait for their turn must not count as silent, nor those that came and now wait for another."""
        late_before = max(gap_ended, timezone.now() - timedelta(seconds=LATE * settings.HEARTBEAT_SECONDS))
        awaited = Agent.objects.own().filter(liveness=Liveness.ALIVE, last_seen__lt=late_before)
        return (timezone.now() - gap_ended).total_seconds() < 1.5 * self.return_seconds and awaited.exists()


def _is_a_gap(last_flush: float | None) -> bool:
    if last_flush is None:
        return True
    if (gap := time.monotonic() - last_flush) > settings.HEARTBEAT_SECONDS:
        log.warning("No heartbeat was stored for %.0f s, so every agent's silence counts from now.", gap)
        return True
    return False


def _stamp(heard: dict[UUID, Heard]) -> None:
    for how, stamps in _stamps(timezone.now()).items():
        if agents := [agent.hex for agent, was in heard.items() if was == how]:
            Agent.objects.filter(pk__in=_listed(agents)).update(**stamps)


def _listed(keys: list[str]) -> RawSQL:
    """As one parameter. The ORM would take longer over a thousand than the database takes to store them."""
    if connection.vendor == "postgresql":
        return RawSQL("SELECT unnest(%s::uuid[])", ["{" + ",".join(keys) + "}"])
    return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(keys)])


def _stamps(now: datetime) -> dict[Heard, dict[str, Any]]:
    listened = clocks.listened()
    heard, in_step = {"last_seen": now, "heard": listened}, {"last_in_step": now, "heard_in_step": listened}
    behind = {**heard, "behind_since": Coalesce("behind_since", Value(now))}
    return {
        Heard.OUT_OF_STEP: behind,
        Heard.KEPT_WAITING: {**behind, **in_step},
        Heard.IN_STEP: {**heard, **in_step, "behind_since": None},
    }
