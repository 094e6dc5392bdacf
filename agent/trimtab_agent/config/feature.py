"""The daemon's part: it starts runs, watches for drift, tells the server of a pause, and delivers reports."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from trimtab_agent.config import journal, memory, pauses, service_files
from trimtab_agent.config.check_output import CheckOutputMask
from trimtab_agent.config.child import lost_run, run_in_child
from trimtab_agent.config.drift.monitor import DriftMonitor
from trimtab_agent.config.folder import OUTBOX_LOCK, RUN_LOCK, ConfigData
from trimtab_agent.config.folder_news import LOOK_SECONDS, FolderNews
from trimtab_agent.config.outbox import SECONDS_TO_SEND, Outbox, is_unreadable
from trimtab_agent.config.render_orders import RenderOrders
from trimtab_agent.config.report import report_of
from trimtab_agent.config.schedule import Schedule
from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.waiting import Backoff, wait_for
from trimtab_agent.shared import runs, wire

log = logging.getLogger(__name__)
START_PATIENCE = 2.0


class ServiceLoader(Protocol):
    def reload_files(self) -> None: ...

    async def flush(self) -> None: ...


class Configuration:
    def __init__(self, data: Path, link: Link) -> None:
        self.folder = ConfigData(data)
        self.folder.create()
        self.mask = CheckOutputMask(self.folder)
        self._link = link
        self._outbox = Outbox(self.folder)
        self._renders = RenderOrders(self.folder)
        self._orders_version = -1
        self._polled = asyncio.Event()
        self._unsaved_orders: runs.ConfigOrders | None = None
        self._unsaved_report: runs.RunReport | None = None
        self._state_told = asyncio.Event()
        self._loaded_services = service_files.fingerprint(self.folder)
        self._loading = asyncio.Lock()
        self._news = FolderNews(self.folder, link)
        self._turn = asyncio.Lock()
        self._drift = DriftMonitor(self.folder, link, self._orders, self._turn)

    def following(self) -> dict[str, Any]:
        return {"config_orders": self._orders_version}

    def receive(self, reply: wire.PollReply) -> None:
        if reply.config_orders is None:
            return
        self._orders_version = reply.config_orders_version
        try:
            pauses.obey(self.folder, reply.config_orders.pause)
            memory.note_polled_orders(self.folder, reply.config_orders)
            self._unsaved_orders = None
        except (CannotRun, OSError) as error:
            log.error("%s", self._folder_trouble(error))
            self._unsaved_orders = reply.config_orders
        self._renders.receive(reply.config_orders)
        self._polled.set()
        self._news.wake()

    async def run(self, services: ServiceLoader, link_tried: asyncio.Event) -> None:
        service_files.note_loaded(self.folder, self._loaded_services)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._news.run())
            tasks.create_task(self._keep_state_told())
            tasks.create_task(self._keep_services_loaded(services))
            tasks.create_task(self._keep_delivering(services))
            await self._wait_for_start(link_tried)
            tasks.create_task(self._renders.run(self._link.up))
            tasks.create_task(self._drift.run())
            await self._keep_running()

    async def _wait_for_start(self, link_tried: asyncio.Event) -> None:
        if not self._link.identity.host:
            await self._link.up.wait()
        await link_tried.wait()
        if self._link.up.is_set():  # or the first run would come before the server knows of --configure
            await wait_for(self._state_told, START_PATIENCE)
            await wait_for(self._polled, START_PATIENCE)

    async def _keep_running(self) -> None:
        schedule, news = Schedule(), self._news.listener()
        while True:
            news.clear()
            trigger = self._due(schedule)
            try:
                if trigger or journal.has_open_run(self.folder):
                    async with self._turn:
                        if trigger := self._due_if_idle(schedule):
                            schedule.began(self._orders())
                            must_repeat = await run_in_child(self.folder, trigger)
                            schedule.ended(time.monotonic(), trigger, must_repeat)
                            continue
            except (CannotRun, OSError) as error:  # checks and discovery need no disk, so the agent goes on
                if trigger:
                    self._fail_run(schedule, trigger, self._folder_trouble(error))
            await wait_for(news, LOOK_SECONDS if trigger else schedule.seconds_left(time.monotonic(), self._orders()))

    def _folder_trouble(self, error: CannotRun | OSError) -> str:
        return f"Cannot use {self.folder.path}: {error.strerror}." if isinstance(error, OSError) else str(error)

    def _fail_run(self, schedule: Schedule, trigger: str, cause: str) -> None:
        """It is tried again, so that the host recovers by itself."""
        log.error("Run (%s): failed: %s", trigger, cause)
        lost = lost_run(self.folder, trigger, self._orders(), cause)
        self._unsaved_report = report_of(lost, uuid4(), wire.MAX_MESSAGE_BYTES)
        schedule.began(self._orders())
        schedule.ended(time.monotonic(), trigger, must_repeat=True)
        self._news.wake()

    def _due_if_idle(self, schedule: Schedule) -> str:
        """A manual run that is under way may be taking up the order."""
        with self.folder.locked_if_free(RUN_LOCK) as held:
            if not held:
                return ""
            journal.close_killed_run(self.folder)
            if self._due(schedule):
                self._unsaved_report = None  # it must not arrive after that of a later run
            return self._due(schedule)

    def _due(self, schedule: Schedule) -> str:
        return schedule.due(
            time.monotonic(),
            self._orders(),
            memory.last_assignment(self.folder).order,
            paused=pauses.current(self.folder) is not None,
            connected=self._link.up.is_set(),
        )

    def _orders(self) -> runs.ConfigOrders | None:
        return self._unsaved_orders or memory.orders(self.folder)

    async def _keep_state_told(self) -> None:
        told, session, backoff, news = None, None, Backoff(), self._news.listener()
        while True:
            await self._link.up.wait()
            news.clear()
            state, welcome = runs.ConfigState(pauses.current(self.folder)), self._link.welcome
            if welcome and welcome is not session:
                told, session = None, welcome
                memory.note_environment(self.folder, welcome.environment)
            if state != told:
                try:
                    await self._link.send("config", state, wire.Message, may_be_refused=True)
                except Unreachable:
                    told = None
                    await asyncio.sleep(backoff.next())
                    continue
                told = state
                backoff.reset()
                self._state_told.set()
            await news.wait()

    async def _keep_services_loaded(self, services: ServiceLoader) -> None:
        news = self._news.listener()
        while True:
            news.clear()
            await self._load_services(services)
            await news.wait()

    async def _load_services(self, services: ServiceLoader) -> None:
        async with self._loading:
            if (present := service_files.fingerprint(self.folder)) != self._loaded_services:
                self._loaded_services = present
                services.reload_files()
                with contextlib.suppress(Unreachable):
                    await services.flush()
                service_files.note_loaded(self.folder, present)

    async def _keep_delivering(self, services: ServiceLoader) -> None:
        backoff, logged, news = Backoff(), "", self._news.listener()
        while True:
            await self._link.up.wait()
            news.clear()
            try:
                await self._deliver(services)
            except (Unreachable, CannotRun, OSError) as error:
                if str(error) != logged:
                    log.warning("Run reports are waiting: %s", logged := str(error))
                await asyncio.sleep(backoff.next())
            else:
                backoff.reset()
                logged = ""
                await news.wait()

    async def _deliver(self, services: ServiceLoader) -> None:
        if unsaved := self._unsaved_report:
            await self._link.exchange("run", unsaved, wire.Message, SECONDS_TO_SEND)
            if self._unsaved_report is unsaved:
                self._unsaved_report = None
        if not self._outbox:
            return
        with self.folder.locked_if_free(OUTBOX_LOCK) as held:
            for name, report in self._outbox.waiting() if held else ():
                await self._load_services(services)
                try:
                    await self._link.exchange("run", report, wire.Message, SECONDS_TO_SEND)
                    self._outbox.remove(name)
                except Unreachable as error:
                    if not is_unreadable(error):
                        raise
                    log.error("The server refused the report of run %s: %s", report.id, error)
                    self._outbox.refused(name, report)
