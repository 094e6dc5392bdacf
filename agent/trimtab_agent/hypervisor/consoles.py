"""Sends the end of each guest's serial log when it changes."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from uuid import UUID

from trimtab_agent.hypervisor.blocking import in_thread
from trimtab_agent.hypervisor.pool import Pool
from trimtab_agent.hypervisor.reports import Reporter
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import Link
from trimtab_agent.shared import guests, wire

LOOK_SECONDS = 0.25
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 10.0
Stamp = tuple[int, int]


@dataclass
class Pace:
    sent: Stamp | None = None
    due: float = 0.0
    pause: float = SHORTEST_PAUSE

    def rest(self, now: float) -> None:
        if now > self.due + LONGEST_PAUSE:  # it had gone quiet
            self.pause = SHORTEST_PAUSE
        self.due = now + self.pause
        self.pause = min(self.pause * 1.5, LONGEST_PAUSE)


class Consoles:
    def __init__(self, link: Link, pool: Pool, reporter: Reporter) -> None:
        self._link = link
        self._pool = pool
        self._reporter = reporter
        # By power too, so that a guest which starts or stops is heard at once.
        self._paces: dict[tuple[UUID, str], Pace] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            await self._link.up.wait()
            report = self._reporter.latest
            if report and not report.problem:
                keys = [(guest.id, guest.power) for guest in report.guests if guest.ours]
                self._paces = {key: self._paces.get(key) or Pace() for key in keys}
            if self._paces:
                for guest, pace, stamp in await in_thread(self._changed):
                    await self._send(guest, pace, stamp)

    def _changed(self) -> list[tuple[UUID, Pace, Stamp]]:
        changed, now = [], time.monotonic()
        for (guest, _), pace in self._paces.items():
            if now >= pace.due:
                with contextlib.suppress(OSError):
                    stat = self._pool.files(guest).serial_log.stat()
                    if stat.st_size and (stamp := (stat.st_size, stat.st_mtime_ns)) != pace.sent:
                        changed.append((guest, pace, stamp))
        return changed

    async def _send(self, guest: UUID, pace: Pace, stamp: Stamp) -> None:
        pace.rest(time.monotonic())
        with contextlib.suppress(Unreachable, OSError):  # it still counts as changed, so it is tried again
            text = await in_thread(self._pool.files(guest).console)
            await self._link.send("console", guests.ConsoleLog(guest, text), wire.Message, may_be_refused=True)
            pace.sent = stamp
