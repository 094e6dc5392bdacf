"""The daemon's watch for drift: it notices a change, has it checked, reports it and, if it may, has it corrected."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from trimtab_agent.config import journal, memory, pauses
from trimtab_agent.config.child import run_module, run_part_in_child
from trimtab_agent.config.drift import watchlist
from trimtab_agent.config.drift.corrections import Corrections
from trimtab_agent.config.drift.messages import Answer, Ask
from trimtab_agent.config.drift.paths import PathWatch
from trimtab_agent.config.drift.polls import Polls, file_stamp
from trimtab_agent.config.drift.reporter import Reporter
from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.link import Link
from trimtab_agent.shared import drift, runs
from trimtab_agent.shared.drift import Difference, DriftReport
from trimtab_agent.shared.text import clip_output

log = logging.getLogger(__name__)
IDLE_SECONDS = 1.0
SETTLE_SECONDS = 0.2  # for an editor to finish saving
SECONDS_TO_LOOK, SECONDS_TO_CHECK = 30.0, 300.0
RECHECK_SECONDS = 60.0  # while something is wrong: a cause such as an unreadable path can end with no event
# Checks may take this share of the time, and this many seconds in a burst, however busy a managed file is.
CHECK_SHARE, CHECK_BURST = 0.1, 60.0
SLOWEST_POLL = 1.0
NOT_RUN_YET = "No run has applied a catalog yet."


class DriftMonitor:
    def __init__(
        self, folder: ConfigData, link: Link, orders: Callable[[], runs.ConfigOrders | None], turn: asyncio.Lock
    ) -> None:
        """The daemon holds `turn` for each of its runs, so that checks and runs take turns fairly."""
        self._folder, self._orders, self._turn = folder, orders, turn
        self._reporter = Reporter(folder, link)
        self._paths, self._polls, self._corrections = PathWatch(), Polls(), Corrections()
        self._stamps: dict[str, object] = {}
        self._changed: set[str] = set()
        self._unchecked: set[str] = set()  # changed, when no check could be made
        self._answer: Answer | None = None  # None until the first check
        self._drifted: frozenset[str] = frozenset()
        self._listed: dict[str, tuple[Difference, list[str]]] = {}  # with their keys; and those still fought over
        self._is_stale = True  # the answer, though no watched thing is known to have changed
        self._recheck_at = self._busy_until = 0.0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._reporter.run())
            try:
                while True:
                    await self._paths.wait(0 if self._changed else IDLE_SECONDS)
                    await asyncio.sleep(SETTLE_SECONDS)
                    await self._tick()
            finally:
                self._paths.close()

    async def _tick(self) -> None:
        orders, pause = self._orders(), pauses.current(self._folder)
        is_paused = bool(pause or (orders and orders.paused))
        self._follow_runs()
        await self._look()
        if is_paused:
            self._put_off()
            self._is_stale = True
            self._offer(DriftReport(paused=True, may_resume=bool(pause and pause.order)))
            return
        try:
            is_called_for = self._changed or self._is_stale or self._is_recheck_due()
            if is_called_for and time.monotonic() >= self._busy_until - CHECK_BURST / CHECK_SHARE:
                await self._check()
            if self._answer and not self._is_stale:
                self._offer(report := self._report(self._answer, orders))
                if report.policy == drift.CORRECT and not report.unknown:
                    await self._correct(self._answer.rollout)
        except (CannotRun, OSError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            log.error("%s", why := clip_output(f"The agent cannot check for drift: {cause}"))
            self._take(Answer(DriftReport(unknown=why, impaired=why)))

    def _follow_runs(self) -> None:
        """Runs are other processes, which leave word in the data folder."""
        if self._has_changed(watchlist.FILE):
            wanted = watchlist.read(self._folder) or watchlist.Watchlist()
            self._paths.follow(wanted.paths)
            self._polls.follow(wanted.polled)
            self._is_stale = True
        if self._has_changed(journal.LAST_RUN):
            self._is_stale |= self._may_be_outdated()

    def _has_changed(self, name: str) -> bool:
        earlier, self._stamps[name] = self._stamps.get(name), file_stamp(self._folder.path / name)
        return earlier != self._stamps[name]

    def _may_be_outdated(self) -> bool:
        """After a run. One that found a sound host as it was needs no check to follow it."""
        if self._answer is None or self._drifted or self._reporter.listed:
            return True
        report, rollout = self._answer.report, memory.last_assignment(self._folder).rollout
        return bool(report.unknown) or report.policy == drift.NOOP or rollout != self._answer.rollout

    def _is_recheck_due(self) -> bool:
        is_impaired = bool(self._answer and self._answer.report.impaired)
        return time.monotonic() >= self._recheck_at and bool(self._drifted or is_impaired)

    async def _look(self, at_everything_polled: bool = False) -> None:
        if self._paths.is_due():
            self._changed |= await self._in_thread(self._paths.changes)
        if self._polls.is_due() or (at_everything_polled and self._polls.names):
            self._changed |= await self._in_thread(self._polls.changes)

    async def _in_thread(self, look: Callable[[], set[str]]) -> set[str]:
        """A dead mount must not stop the agent's heartbeats."""
        looking = asyncio.ensure_future(asyncio.to_thread(look))
        if not (await asyncio.wait([looking], timeout=SECONDS_TO_LOOK))[0]:
            why = "The file system of a managed path does not answer."
            self._offer(DriftReport(unknown=why, impaired=why))
        return await looking

    async def _check(self) -> None:
        """Never during a run, so what Trimtab itself writes is seen only once it is as the catalog has it."""
        async with self._turn:
            with self._folder.locked_if_free(RUN_LOCK) as held:
                if not held:
                    return
                self._follow_runs()
                await self._look(at_everything_polled=True)  # so that each sign is of what this check sees
                began, changed = time.monotonic(), frozenset(self._changed | self._unchecked)
                answer = await self._ask(Ask(changed, self._drifted, self._reporter.listed.union(self._listed)))
        now = time.monotonic()
        self._busy_until = max(self._busy_until, began) + (now - began) / CHECK_SHARE
        self._take(answer)

    async def _ask(self, ask: Ask) -> Answer:
        if not (self._folder.path / watchlist.FILE).exists():
            return Answer(DriftReport(unknown=NOT_RUN_YET))
        try:
            async with asyncio.timeout(SECONDS_TO_CHECK):
                status, output = await run_module(
                    "drift.check", str(self._folder.data.path), given=msgspec.json.encode(ask)
                )
        except TimeoutError:
            raise CannotRun(f"Its check did not end within {SECONDS_TO_CHECK:.0f} s.") from None
        if status:
            raise CannotRun(f"Its check ended with status {status}.")
        return msgspec.json.decode(output, type=Answer)

    def _put_off(self) -> None:
        self._unchecked |= self._changed
        self._changed = set()

    def _take(self, answer: Answer) -> None:
        now = time.monotonic()
        self._answer, self._is_stale, self._recheck_at = answer, False, now + RECHECK_SECONDS
        if answer.report.unknown:
            self._put_off()
            return
        self._changed, self._unchecked = set(), set()
        self._drifted = frozenset(key for keys in answer.keys.values() for key in keys)
        self._corrections.note_check(now, self._drifted)
        self._listed = {
            subject: (difference, keys)
            for subject, (difference, keys) in self._listed.items()
            if subject in answer.report.cleared and self._corrections.fought(now, keys)
        }
        self._listed |= {each.subject: (each, answer.keys[each.subject]) for each in answer.report.differences}

    def _report(self, answer: Answer, orders: runs.ConfigOrders | None) -> DriftReport:
        report = answer.report
        if report.unknown:
            return report
        policy = drift.NOOP if report.policy == drift.NOOP or not orders or orders.noop else orders.on_drift
        report = replace(report, policy=policy, polled=len(self._paths.polled), impaired=self._why_slow())
        return self._with_fights(report, answer) if policy == drift.CORRECT else report

    def _with_fights(self, report: DriftReport, answer: Answer) -> DriftReport:
        """What is fought over stays listed between the rounds, or its finding would open and clear with each."""
        now, listed = time.monotonic(), []
        for subject, (difference, keys) in self._listed.items():
            if (times := self._corrections.fought(now, keys)) or subject in answer.keys:
                listed.append(replace(difference, corrections=times))
        resting = {each.subject for each in listed} - answer.keys.keys()
        listed.sort(key=lambda each: each.subject not in self._reporter.listed)
        return replace(
            report,
            count=report.count + len(resting),
            differences=tuple(sorted(listed[: drift.MOST_DIFFERENCES], key=lambda each: each.subject)),
            cleared=tuple(each for each in report.cleared if each not in resting),
        )

    def _why_slow(self) -> str:
        if (seconds := self._paths.poll_seconds) <= SLOWEST_POLL:
            return ""
        paths = f"{len(self._paths.polled):,} paths are looked at only every {seconds:.1f} s"
        return clip_output(f"{paths}, since {self._paths.why_polled}.")

    async def _correct(self, rollout: int) -> None:
        if keys := self._corrections.due(time.monotonic()):
            try:
                async with self._turn:
                    await run_part_in_child(self._folder, memory.Part(runs.DRIFT_TRIGGER, rollout, tuple(keys)))
            finally:
                self._corrections.note_correction(time.monotonic(), keys)
                self._is_stale = True

    def _offer(self, report: DriftReport) -> None:
        self._reporter.offer(replace(report, pause_order=pauses.last_order(self._folder)))
