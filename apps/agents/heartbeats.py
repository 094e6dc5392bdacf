"""Heartbeats, gathered in the gateway and stored in batches: at 10,000 agents, single writes would take over a core."""

import json
import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import connection
from django.db.models import Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.agents.liveness import LATE, Liveness
from apps.agents.models import Agent
from apps.core import clocks, pulses, storage
from apps.core.changes import writing
from apps.core.limits import Busy
from apps.core.live import DatabaseThreads
from trimtab_agent.shared import wire

log = logging.getLogger(__name__)
LARGE_FLEET = 650  # agents; fewer can all come back at once
RETURNS_A_SECOND = 130  # agents that one process can take back, beside its steady work
LONGEST_RETRY = 5  # seconds between the tries of an agent in a small fleet
LONGEST_RETURN = 8  # heartbeat periods


class Heard(IntEnum):
    """Of two in one batch, the higher stands."""

    OUT_OF_STEP = 0
    KEPT_WAITING = 1  # its report got here and was refused as busy, so the delay is no silence of its own
    IN_STEP = 2


class Heartbeats:
    def __init__(self, blind_seconds: Callable[[], float | None]) -> None:
        self.flush_seconds = min(1.0, settings.HEARTBEAT_SECONDS / 4)
        self.fleet_size = 0
        self._blind_seconds = blind_seconds
        self._heard: dict[UUID, Heard] = {}
        self._failure = ""
        self._listening = clocks.Stopwatch(clocks.LISTENING, settings.HEARTBEAT_SECONDS + self.flush_seconds)
        self._uptime = clocks.Stopwatch(clocks.UPTIME, pulses.OVERDUE)
        self._gap_ended: float | None = None  # while the fleet is returning from it
        self._database = DatabaseThreads(1)  # its own, so that a queue of reports does not look like silence

    def note(self, agent_id: UUID, heard: Heard) -> None:
        self._heard[agent_id] = max(heard, self._heard.get(agent_id, heard))

    def reply(self, out_of_step: tuple[str, ...] = (), is_direct: bool = True) -> wire.HeartbeatReply:
        return wire.HeartbeatReply(
            settings.HEARTBEAT_SECONDS, out_of_step, self.return_seconds, is_direct, self._blind_seconds()
        )

    def require_storing(self) -> None:
        """Another web process may still reach the database, and keep the clock running. Agents must try that one."""
        if self._failure:
            raise Busy(f"This web process cannot store heartbeats. {self._failure}")

    def is_fleet_large(self) -> bool:
        return self.fleet_size > LARGE_FLEET

    @property
    def return_seconds(self) -> float:
        """Over how long the agents spread their return after an outage."""
        if not self.is_fleet_large():
            return 0.0
        return min(self.fleet_size / RETURNS_A_SECOND, LONGEST_RETURN * settings.HEARTBEAT_SECONDS)

    async def flush(self) -> None:
        """Also the proof, each second, that this process can store a write."""
        heard, self._heard, taken_at = self._heard, {}, time.monotonic()
        try:
            await self._database(lambda: self._store(heard, taken_at))
        except Exception as error:
            self._failure = storage.explain(error)
            self._listening.stop()
            self._uptime.stop()
            raise
        self._failure = ""

    def _store(self, heard: dict[UUID, Heard], taken_at: float) -> None:
        storage.try_disks()
        self.fleet_size = Agent.objects.own().count()
        with writing():
            self._uptime.lap()
            if not self._listening.is_running(now := time.monotonic()):
                log.info("Silence counts again once the agents have had time to call.")
                self._gap_ended = now
                pulses.void_older_than(pulses.OVERDUE)
                pulses.void_older_than(3 * self.flush_seconds, pulses.WEB)
                if not pulses.Pulses.read().is_listening:  # and so no other process was
                    clocks.note_break()
            if self._gap_ended is not None:
                self._listening.stop()
            # What came during the wait for the lock is not stored yet.
            _stamp(heard, self._listening.lap(taken_at if self._gap_ended is None else now))
            if self._gap_ended is not None and self._is_fleet_returning(now - self._gap_ended):
                pulses.void_older_than(3 * self.flush_seconds, pulses.WEB)  # unless another process is listening
            else:
                self._gap_ended = None
                pulses.note(pulses.WEB)

    def _is_fleet_returning(self, seconds: float) -> bool:
        """Agents that wait for their next try must not count as silent, nor those that came and now wait for another.

        This asks the wall clock, since the listening clock stands still. A step only makes the wait its longest.
        """
        period, now = settings.HEARTBEAT_SECONDS, timezone.now()
        if seconds >= max(1.5 * self.return_seconds, min(period, LONGEST_RETRY) + 2 * self.flush_seconds):
            return False
        lately = (now - timedelta(seconds=min(seconds + self.flush_seconds / 2, LATE * period)), now)
        running = Agent.objects.own().filter(liveness=Liveness.ALIVE).exclude(session="")
        return running.exclude(last_seen__range=lately).exists()


def _stamp(heard: dict[UUID, Heard], listened: float) -> None:
    for how, stamps in _stamps(timezone.now(), listened).items():
        if agents := [agent.hex for agent, was in heard.items() if was == how]:
            Agent.objects.filter(pk__in=_listed(agents)).update(**stamps)


def _listed(keys: list[str]) -> RawSQL:
    """As one parameter. The ORM would take longer over a thousand than the database takes to store them."""
    if connection.vendor == "postgresql":
        return RawSQL("SELECT unnest(%s::uuid[])", ["{" + ",".join(keys) + "}"])
    return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(keys)])


def _stamps(now: datetime, listened: float) -> dict[Heard, dict[str, Any]]:
    heard, in_step = {"last_seen": now, "heard": listened}, {"last_in_step": now, "heard_in_step": listened}
    behind = {**heard, "behind_since": Coalesce("behind_since", Value(now))}
    return {
        Heard.OUT_OF_STEP: behind,
        Heard.KEPT_WAITING: {**behind, **in_step},
        Heard.IN_STEP: {**heard, **in_step, "behind_since": None},
    }
