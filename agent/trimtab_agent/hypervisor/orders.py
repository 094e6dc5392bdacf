"""Follows the server's orders: side by side for different guests, one after another for each."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from trimtab_agent.hypervisor.driver import Failed, NoRoom, explain
from trimtab_agent.hypervisor.job import Job, Withdrawn
from trimtab_agent.shared import guests, wire
from trimtab_agent.shared.text import clip_output, one_line, quoted

log = logging.getLogger(__name__)
CarryOut = Callable[[Job], Awaitable[None]]


class Orders:
    def __init__(self) -> None:
        self.finished = asyncio.Event()  # set whenever a job ends
        self._version = -1
        self._wanted: dict[UUID, guests.GuestOrder] = {}
        self._jobs: dict[UUID, Job] = {}
        self._results: dict[UUID, guests.Result] = {}
        self._due = asyncio.Event()

    def following(self) -> dict[str, Any]:
        return {"guest_orders": self._version}

    def receive(self, reply: wire.PollReply) -> None:
        if reply.guest_orders is None:
            return
        self._version = reply.guest_orders_version
        self._wanted = {order.guest: order for order in sorted(reply.guest_orders, key=lambda order: order.step)}
        self._results = {guest: each for guest, each in self._results.items() if self._is_wanted(guest, each.step)}
        for guest, job in self._jobs.items():
            if not self._is_wanted(guest, job.order.step):
                job.withdrawn.set()
        self._due.set()

    def results(self) -> tuple[guests.Result, ...]:
        return tuple(self._results.values())[: guests.MOST_GUESTS]

    async def run(self, carry_out: CarryOut) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._due.wait()
                self._due.clear()
                for guest, order in self._wanted.items():
                    if guest not in self._jobs and guest not in self._results:
                        self._jobs[guest] = Job(order)
                        tasks.create_task(self._work(self._jobs[guest], carry_out))

    def _is_wanted(self, guest: UUID, step: int) -> bool:
        return guest in self._wanted and self._wanted[guest].step == step

    async def _work(self, job: Job, carry_out: CarryOut) -> None:
        order = job.order
        try:
            result = await _attempt(job, carry_out)
        except Withdrawn:
            log.info("Guest %s: %s was withdrawn.", order.guest, quoted(order.wish))
        else:
            level = logging.WARNING if result.error else logging.INFO
            log.log(level, "Guest %s: %s: %s", order.guest, quoted(order.wish), result.error or "done.")
            if self._is_wanted(order.guest, order.step):
                self._results[order.guest] = result
        del self._jobs[order.guest]
        self._due.set()
        self.finished.set()


async def _attempt(job: Job, carry_out: CarryOut) -> guests.Result:
    guest, step = job.order.guest, job.order.step
    try:
        job.check()
        await carry_out(job)
    except Withdrawn:
        raise
    except (Failed, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        no_room = (is_full or isinstance(error, NoRoom)) and job.order.wish in (guests.BUILD, guests.CANARY)
        return guests.Result(guest, step, clip_output(one_line(explain(error))), no_room)
    except Exception as error:  # one guest's order must not end the agent
        log.exception("Guest %s: the order met a fault in the agent.", guest)
        return guests.Result(guest, step, f"The agent met an unexpected {type(error).__name__}; see its log.")
    return guests.Result(guest, step)
