"""Heartbeats, gathered in the gateway and stored in batches: at 10,000 agents, single writes would take over a core."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime, timedelta
from enum import IntEnum
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Case, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce, Greatest
from django.utils import timezone

from apps.agents.liveness import LATE, Liveness
from apps.agents.models import Agent
from apps.core import clocks, pulses, sealing, storage
from apps.core.changes import writing
from apps.core.limits import Busy
from apps.core.live import DatabaseThreads
from apps.core.models import ChangeIndex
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
        self._heard: dict[UUID, tuple[Heard, float]] = {}  # and when, by the monotonic clock
        self._last_reading = 0.0  # of the listening clock, at the last flush
        self._failure = ""
        self._listening = clocks.Stopwatch(clocks.LISTENING, settings.HEARTBEAT_SECONDS + self.flush_seconds)
        self._uptime = clocks.Stopwatch(clocks.UPTIME, pulses.OVERDUE)
        self._gap_ended: float | None = None  # while the fleet is returning from it
        self._database = DatabaseThreads(1)  # its own, so that a queue of reports does not look like silence
        self._lock_taker = DatabaseThreads(1)

    def note(self, agent_id: UUID, heard: Heard) -> None:
        earlier, _ = self._heard.get(agent_id, (heard, 0))
        self._heard[agent_id] = max(heard, earlier), time.monotonic()

    def reply(self, out_of_step: tuple[str, ...] = (), is_direct: bool = True) -> wire.HeartbeatReply:
        return wire.HeartbeatReply(
            settings.HEARTBEAT_SECONDS,
            out_of_step,
            self.return_seconds,
            is_direct,
            self._blind_seconds(),
            settings.DATACENTER,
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

    async def try_write_lock(self) -> None:
        """As a duty, this stops the listening clock while no report could be stored. Heartbeats do not wait for it."""
        await self._lock_taker(writing()(lambda: None))

    async def flush(self) -> None:
        """Also the proof, each second, that this process can store a write."""
        try:
            await self._database(self._store)
        except Exception as error:
            self._failure = storage.explain(error)
            self._listening.stop()
            self._uptime.stop()
            raise
        self._failure = ""

    def _store(self) -> None:
        storage.try_disks()
        sealing.require_key(ChangeIndex.objects.values_list("key_fingerprint", flat=True).first() or "")
        self.fleet_size = Agent.objects.own().count()
        # On PostgreSQL each statement commits by itself, so a process that freezes holds no row that others need.
        with transaction.atomic() if connection.vendor == "sqlite" else nullcontext():
            self._uptime.lap()
            if storage.duties.trouble():
                self._listening.stop()
                self._stamp(clocks.listened())
            else:
                self._stamp(self._lap())
                self._pulse()

    def _lap(self) -> float:
        """Returns the listening clock's reading. After a gap, this process adds nothing until the fleet is back."""
        if not self._listening.is_running(now := time.monotonic()):
            log.info("Silence counts again once the agents have had time to call.")
            self._gap_ended = now
            pulses.void_older_than(pulses.OVERDUE)
            pulses.void_older_than(3 * self.flush_seconds, pulses.WEB)
            if not pulses.Pulses.read().is_listening:  # and so no other process was
                clocks.note_break()
        if self._gap_ended is not None:
            self._listening.stop()
        return self._listening.lap()

    def _stamp(self, reading: float) -> None:
        """Each is dated when it came, or a process that was held up would bring a dead host back."""
        now, since, self._last_reading = time.monotonic(), min(self._last_reading, reading), reading
        alike = defaultdict(list)
        for _ in range(len(self._heard)):  # one by one, since the event loop goes on adding
            agent, (how, at) = self._heard.popitem()
            alike[how, max(now - at, 0) // self.flush_seconds * self.flush_seconds].append(agent.hex)
        for (how, age), agents in alike.items():
            _stamp(agents, how, timezone.now() - timedelta(seconds=age), max(reading - age, since), since)

    def _pulse(self) -> None:
        if self._gap_ended is not None and self._is_fleet_returning(time.monotonic() - self._gap_ended):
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


def _stamp(keys: list[str], how: Heard, date: datetime, reading: float, since: float) -> None:
    """Other processes hear the same agents. What they have stored stands if it is later, or in step after `since`."""
    agents = Agent.objects.filter(pk__in=_locked_in_order(keys))
    heard = {"last_seen": date, "heard": Greatest("heard", reading)}
    behind = Coalesce("behind_since", Case(When(heard_in_step__lte=since, then=Value(date))))
    if how == Heard.OUT_OF_STEP:
        agents.filter(heard__lte=reading).update(**heard, behind_since=behind)
    else:
        agents.filter(heard_in_step__lte=reading).update(
            **heard, last_in_step=date, heard_in_step=reading, behind_since=None if how == Heard.IN_STEP else behind
        )


def _locked_in_order(keys: list[str]) -> RawSQL:
    """So that two processes cannot deadlock. The keys are one parameter, since the ORM is slow over a thousand."""
    if connection.vendor == "postgresql":
        rows = f"SELECT id FROM {Agent._meta.db_table} WHERE id = ANY(%s::uuid[]) ORDER BY id FOR NO KEY UPDATE"
        return RawSQL(rows, ["{" + ",".join(keys) + "}"])
    return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(keys)])
