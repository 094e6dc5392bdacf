"""Looks at the hypervisor about every second, and tells the server when anything has changed."""

import asyncio
import logging
import time

from msgspec.structs import replace

from trimtab_agent.hypervisor.adoption import Adoption
from trimtab_agent.hypervisor.driver import Failed, explain
from trimtab_agent.hypervisor.orders import Orders
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import NO_SUCH_CALL, Link
from trimtab_agent.runtime.waiting import Backoff, wait_for
from trimtab_agent.shared import guests, wire
from trimtab_agent.shared.text import clip_output, one_line

log = logging.getLogger(__name__)
LOOK_SECONDS = 1.0
HUNG_SECONDS = 20.0  # a libvirtd that has just started takes several seconds to probe QEMU
REPEAT_SECONDS = 50.0


class Reporter:
    def __init__(self, link: Link, orders: Orders, adoption: Adoption, pool: str) -> None:
        self._link = link
        self._adoption = adoption
        self._orders = orders
        self._pool = clip_output(pool)
        self._looked = asyncio.Event()
        self.latest: guests.HypervisorReport | None = None
        self.refusal = ""

    async def watch(self) -> None:
        while True:
            self._orders.finished.clear()
            results = self._orders.results()  # before the look, so that the guests reflect them
            survey = asyncio.create_task(self._adoption.adopt_and_survey())
            await asyncio.wait([survey], timeout=HUNG_SECONDS)
            while not survey.done():
                self._note_problem(f"libvirt has not answered for over {HUNG_SECONDS:.0f} s.")
                await asyncio.wait([survey], timeout=LOOK_SECONDS)
            try:
                self._note(replace(survey.result(), results=results))
            except (Failed, OSError) as error:
                self._note_problem(explain(error))
            except Exception as error:  # one odd domain must not end the agent, and the host's services with it
                self._note_problem(f"The agent cannot make sense of libvirt's answer: {error!r}.")
            await wait_for(self._orders.finished, LOOK_SECONDS)

    async def send_changes(self) -> None:
        backoff, seq, repeat_at = Backoff(), 0, 0.0
        taken: guests.HypervisorReport | None = None
        session: wire.Welcome | None = None
        while True:
            await self._looked.wait()
            self._looked.clear()
            report, welcome = self.latest, self._link.welcome
            if report is None or welcome is None:
                continue
            if _essence(report) == taken and welcome is session and time.monotonic() < repeat_at:
                continue
            seq += 1
            try:
                await self._send(replace(report, seq=seq))
            except Unreachable:
                taken = None  # the server may have it, or may not
                await asyncio.sleep(backoff.next())
                self._looked.set()
            else:
                backoff.reset()
                taken, session, repeat_at = _essence(report), welcome, time.monotonic() + REPEAT_SECONDS

    async def _send(self, report: guests.HypervisorReport) -> None:
        try:
            reply = await self._link.send("hypervisor", report, guests.HypervisorReply, may_be_refused=True)
        except Unreachable as error:
            if error.code == NO_SUCH_CALL:
                self._note_refusal("The server is too old to know about hypervisors. Upgrade it.")
                return
            if error.code:
                self._note_refusal(f"The server did not take the report: {error}")
            raise
        self._note_refusal(reply.refusal)
        self._adoption.receive(report, reply)

    def _note(self, report: guests.HypervisorReport) -> None:
        if report.problem != (self.latest.problem if self.latest else ""):
            log.log(logging.WARNING if report.problem else logging.INFO, report.problem or "libvirt answers again.")
        self.latest = replace(report, pool=self._pool)
        self._looked.set()

    def _note_problem(self, problem: str) -> None:
        driver = self.latest.driver if self.latest else ""
        self._note(guests.HypervisorReport(0, driver, clip_output(one_line(problem)), results=self._orders.results()))

    def _note_refusal(self, refusal: str) -> None:
        if refusal and refusal != self.refusal:
            log.warning("This host is given no guests. %s", one_line(refusal))
        self.refusal = refusal


def _essence(report: guests.HypervisorReport) -> guests.HypervisorReport:
    """Free space changes all the time, so it waits for the next report that is due anyway."""
    return replace(report, capacity=replace(report.capacity, disk_free_gb=0, disk_written_gb=0))
