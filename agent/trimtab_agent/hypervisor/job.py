"""An order in progress. It is withdrawn, not cancelled, because a call to libvirt cannot be interrupted."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.shared.guests import GuestOrder


class Withdrawn(Exception):
    """The server no longer wants this step."""


@dataclass(frozen=True)
class Job:
    order: GuestOrder
    withdrawn: asyncio.Event = field(default_factory=asyncio.Event)

    def check(self) -> None:
        if self.withdrawn.is_set():
            raise Withdrawn

    async def sleep(self, seconds: float) -> None:
        await wait_for(self.withdrawn, seconds)
        self.check()

    async def unless_withdrawn(self, work: Coroutine[Any, Any, None]) -> None:
        tasks = asyncio.create_task(work), asyncio.create_task(self.withdrawn.wait())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        self.check()
        tasks[0].result()
