"""Heartbeats, gathered in the gateway and stored in batches: at 10,000 agents, single writes would take over a core."""

import logging
import time
from datetime import datetime
from enum import IntEnum
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import Error as DatabaseError
from django.db.models import Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.agents.models import Agent
from apps.core import pulses
from apps.core.changes import writing
from apps.core.limits import Busy
from apps.core.live import DatabaseThreads

log = logging.getLogger(__name__)
_BATCH = 900  # keys in one UPDATE
CROWD = 20  # agents that return within one batch
LONGEST_RETURN = 12  # heartbeat periods


class Heard(IntEnum):
    """Of two in one batch, the higher stands."""

    OUT_OF_STEP = 0
    KEPT_WAITING = 1  # its report got here and was refused as busy, so the delay is no silence of its own
    IN_STEP = 2


class Heartbeats:
    def __init__(self) -> None:
        self.flush_seconds = min(1.0, settings.HEARTBEAT_SECONDS / 4)
        self._heard: dict[UUID, Heard] = {}
        self._last_flush: float | None = None
        self._is_failing = False
        self._returned: set[UUID] = set()
        self._return_ends = 0.0
        self._database = DatabaseThreads(1)  # its own, so that a queue of reports does not look like silence

    def note(self, agent: Agent, heard: Heard) -> None:
        self._heard[agent.pk] = max(heard, self._heard.get(agent.pk, heard))

    def require_storing(self) -> None:
        """Another web process may still reach the database, and keep the clock running. Agents must try that one."""
        if self._is_failing:
            raise Busy("This web process cannot store heartbeats, since it cannot reach the database.")

    async def flush(self) -> None:
        heard, self._heard, taken_at = self._heard, {}, timezone.now()
        last_flush, self._last_flush = self._last_flush, None
        if last_flush is None:
            self._returned.clear()
            self._return_ends = time.monotonic() + LONGEST_RETURN * settings.HEARTBEAT_SECONDS
        if self._is_fleet_returning(heard):
            last_flush = None
        try:
            await self._database(lambda: _store(heard, taken_at, last_flush))
        except DatabaseError:
            self._is_failing = True
            raise
        self._last_flush, self._is_failing = time.monotonic(), False

    def _is_fleet_returning(self, heard: dict[UUID, Heard]) -> bool:
        """After a start or an outage, a large fleet returns in turns. Those who still wait must not count as silent."""
        if time.monotonic() > self._return_ends:
            self._returned.clear()
            return False
        before = len(self._returned)
        self._returned.update(heard)
        return len(self._returned) - before >= CROWD


@writing()
def _store(heard: dict[UUID, Heard], taken_at: datetime, last_flush: float | None) -> None:
    for how, stamps in _stamps(timezone.now()).items():
        agents = sorted(agent for agent, was in heard.items() if was == how)
        for start in range(0, len(agents), _BATCH):
            Agent.objects.filter(pk__in=agents[start : start + _BATCH]).update(**stamps)
    if last_flush is None:
        pulses.note(pulses.WEB, after_a_gap=True)
    elif (gap := time.monotonic() - last_flush) > settings.HEARTBEAT_SECONDS:
        log.warning("No heartbeat was stored for %.0f s, so every agent's silence counts from now.", gap)
        pulses.note(pulses.WEB, after_a_gap=True)
    else:
        pulses.note(pulses.WEB, at=taken_at)  # what came during the wait for the lock is not stored yet


def _stamps(now: datetime) -> dict[Heard, dict[str, Any]]:
    behind = {"last_seen": now, "behind_since": Coalesce("behind_since", Value(now))}
    return {
        Heard.OUT_OF_STEP: behind,
        Heard.KEPT_WAITING: {**behind, "last_in_step": now},
        Heard.IN_STEP: {"last_seen": now, "last_in_step": now, "behind_since": None},
    }
