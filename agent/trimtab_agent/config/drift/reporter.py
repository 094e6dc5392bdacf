"""Keeps the server told of drift. Only the latest picture matters, so nothing queues while the server is away."""

import asyncio
import contextlib
import logging

from trimtab_agent.config.folder import ConfigData
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import NO_SUCH_CALL, Link
from trimtab_agent.runtime.waiting import Backoff, wait_for
from trimtab_agent.shared import wire
from trimtab_agent.shared.drift import DriftReport

log = logging.getLogger(__name__)
LISTED = "drift-listed.json"
SECONDS_TO_SEND = 30.0
SESSION_SECONDS = 3.0  # between looks for a new session, which is told all again


class Reporter:
    def __init__(self, folder: ConfigData, link: Link) -> None:
        self._folder, self._link = folder, link
        # The server may have findings for these. It has to hear how each ended, even after a restart.
        self.listed = frozenset(folder.recall(LISTED, list[str]) or ())
        self._latest: DriftReport | None = None
        self._news = asyncio.Event()

    def offer(self, report: DriftReport) -> None:
        if report != self._latest:
            self._latest = report
            self._news.set()

    async def run(self) -> None:
        told, session, backoff = None, None, Backoff()
        while True:
            await self._link.up.wait()
            self._news.clear()
            report, welcome = self._latest, self._link.welcome
            if report is None or (report is told and welcome is session):
                await wait_for(self._news, SESSION_SECONDS)
                continue
            subjects = frozenset(each.subject for each in report.differences)
            self._keep(self.listed | subjects)
            try:
                await self._link.send("drift", report, wire.Message, SECONDS_TO_SEND, may_be_refused=True)
            except Unreachable as error:
                if error.code != NO_SUCH_CALL:
                    await asyncio.sleep(backoff.next())
                    continue
                log.warning("The server is too old to be told of drift.")
            told, session = report, welcome
            backoff.reset()
            if not (report.paused or report.unknown):
                self._keep(subjects.union(report.undecided))

    def _keep(self, listed: frozenset[str]) -> None:
        if listed != self.listed:
            self.listed = listed
            with contextlib.suppress(OSError):
                self._folder.write(LISTED, sorted(listed))
