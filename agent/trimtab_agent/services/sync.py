"""Sends the registry's changes to the server, at once and in order. Callers who arrive together share a message."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import TIMEOUT, Link
from trimtab_agent.runtime.waiting import Backoff, wait_for
from trimtab_agent.services.files import ConfigFolder
from trimtab_agent.services.ledger import Ledger
from trimtab_agent.services.registry import Application, Clash
from trimtab_agent.services.reload import load_files
from trimtab_agent.services.store import NotSaved, Store
from trimtab_agent.shared import wire

log = logging.getLogger(__name__)
MAX_ADMISSIONS = 32
GATHER_SECONDS = 0.005
EXTRA_SECONDS_PER_SERVICE = 0.02
REST_SECONDS_PER_SERVICE = 0.0001


@dataclass
class _Caller:
    application: Application | None
    outcome: asyncio.Future[Exception | None] = field(default_factory=asyncio.Future)

    def answer(self, error: Exception | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(error)


class Syncer:
    def __init__(self, store: Store, link: Link, config: ConfigFolder) -> None:
        self._store = store
        self._link = link
        self._config = config
        self.ledger = Ledger(store.registry, link.identity.run)
        self.written_index = 0  # a copy of the catalog that is older lacks this agent's own writes
        self.files_read: list[tuple[object, ...]] = []  # their stamps
        self._orders_version = -1
        self._callers: list[_Caller] = []
        self._called = asyncio.Event()
        self._agreed_at = -math.inf

    async def register(self, application: Application) -> None:
        """Returns once the catalog and the disk have it. Raises Refused, Clash, NotSaved or Unreachable."""
        await self._wait(_Caller(application))

    async def flush(self) -> None:
        """Returns once the server has all that the registry holds now."""
        await self._wait(_Caller(None))

    def reload_files(self) -> None:
        self.files_read = self._config.stamps()
        with self._store.observed() as registry:
            load_files(registry, self._config.read())
            self.ledger.apply_verdicts()
        for problem in registry.problems:
            log.error("%s: %s", problem.file, problem.message)

    def digest(self) -> str:
        """On a host whose checks keep changing, no heartbeat would match. There each reply's digest is the proof."""
        digest = self.ledger.digest()
        is_flowing = time.monotonic() - self._agreed_at < TIMEOUT and not self.ledger.is_confirmed_by(digest)
        return "" if is_flowing else digest

    def report_all(self) -> None:
        self.ledger.doubt()
        self._store.sync_due.set()

    def following(self) -> dict[str, Any]:
        return {"service_orders": self._orders_version}

    def receive(self, reply: wire.PollReply) -> None:
        if reply.service_orders is None:
            return
        self._orders_version = reply.service_orders_version
        with self._store.observed():
            self.ledger.receive(reply.service_orders)
        if reply.service_orders.reload_order not in (0, self.ledger.reload_done):
            self.reload_files()
            self.ledger.reload_done = reply.service_orders.reload_order
            self.report_all()

    async def run(self) -> None:
        backoff = Backoff()
        due, admitted = self._store.sync_due, 0
        while True:
            await due.wait()
            due.clear()
            await self._gather(admitted)
            callers, admissions = self._next_batch()
            try:
                await self._exchange(callers, admissions)
                backoff.reset()
                if admissions:
                    admitted = len(admissions) + len(self._callers)
                await self._rest()
            except Unreachable as error:
                self._agreed_at = -math.inf
                self.ledger.doubt()
                for caller in callers + self._callers:
                    caller.answer(Unreachable(str(error)))
                self._callers.clear()
                due.clear()
                await self._link.wait_to_resend(due, backoff.next(), error)
                due.set()

    async def _rest(self) -> None:
        """Each message costs the server a look at the whole host, so a large one gathers what nobody waits for."""
        if not self._callers:
            self._called.clear()
            await wait_for(self._called, REST_SECONDS_PER_SERVICE * len(self._store.registry.services))

    async def _gather(self, expected: int) -> None:
        """Callers who were just answered together tend to come straight back. One message for all is far cheaper."""
        due = self._store.sync_due
        for _ in range(MAX_ADMISSIONS):
            if not 0 < len(self._callers) < expected:
                break
            due.clear()
            await wait_for(due, GATHER_SECONDS)
            if not due.is_set():
                break

    async def _wait(self, caller: _Caller) -> None:
        self._callers.append(caller)
        self._called.set()
        self._store.sync_due.set()
        if error := await caller.outcome:
            raise error

    def _next_batch(self) -> tuple[list[_Caller], list[wire.Admission]]:
        """Stops short of a registration that touches an ID which an earlier one in the batch does."""
        callers: list[_Caller] = []
        admissions: list[wire.Admission] = []
        taken: set[tuple[str, str]] = set()
        while self._callers and len(admissions) < MAX_ADMISSIONS:
            if application := self._callers[0].application:
                try:
                    admission = self._store.registry.admission(application)
                except Clash as clash:
                    self._callers.pop(0).answer(clash)
                    continue
                report = admission.report
                ids = {("service", report.service.id), *(("check", check.id) for check in report.checks)}
                if ids & taken:
                    break
                taken |= ids
                admissions.append(admission)
            callers.append(self._callers.pop(0))
        if self._callers:
            self._store.sync_due.set()
        return callers, admissions

    async def _exchange(self, callers: list[_Caller], admissions: list[wire.Admission]) -> None:
        if message := self.ledger.next_message(admissions):
            timeout = TIMEOUT + EXTRA_SECONDS_PER_SERVICE * (len(message.services) + len(message.removed))
            reply = await self._link.send("sync", message, wire.SyncReply, timeout)
            self.written_index = reply.orders.index
            self._conclude(message, reply, [caller for caller in callers if caller.application])
            if self.ledger.is_confirmed_by(reply.digest):
                self._agreed_at = time.monotonic()
        for caller in callers:
            caller.answer(None)

    def _conclude(self, message: wire.Sync, reply: wire.SyncReply, applicants: list[_Caller]) -> None:
        applications = [caller.application for caller in applicants if caller.application]
        outcomes: list[Any]
        try:
            with self._store.promised() if applications else self._store.observed():
                outcomes = self.ledger.confirm(message, reply, applications)
        except NotSaved as error:
            # The ledger now knows that the server has what the registry lacks, so the next message removes it.
            outcomes = [NotSaved(str(error)) for _ in applicants]
        for caller, outcome in zip(applicants, outcomes, strict=True):
            caller.answer(outcome)
