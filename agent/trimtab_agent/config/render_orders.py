"""The daemon's part in templates that follow the catalog: it starts a partial run whenever the server orders one."""

import asyncio
import logging

from trimtab_agent.config import pauses
from trimtab_agent.config.child import run_in_child
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.waiting import Backoff
from trimtab_agent.shared.runs import SERVICES_TRIGGER, ConfigOrders

log = logging.getLogger(__name__)
SHORTEST_GAP = 0.5  # the server paces each list, but a host may read many
PAUSE_LOOK_SECONDS = 1.0


class RenderOrders:
    def __init__(self, folder: ConfigData) -> None:
        self._folder = folder
        self._wanted = self._done = 0
        self._is_held = False
        self._received = asyncio.Event()

    def receive(self, orders: ConfigOrders) -> None:
        self._wanted, self._is_held = orders.render, bool(orders.paused or orders.noop)
        self._received.set()

    async def run(self, link_up: asyncio.Event) -> None:
        """Orders that come during a run make one more run, however many they are."""
        backoff = Backoff()
        while True:
            await link_up.wait()
            self._received.clear()
            if self._is_held or (order := self._wanted) == self._done:
                await self._received.wait()
            elif pauses.current(self._folder):
                await asyncio.sleep(PAUSE_LOOK_SECONDS)
            elif await self._must_repeat():
                await asyncio.sleep(backoff.next())
            else:
                self._done = order
                backoff.reset()
                await asyncio.sleep(SHORTEST_GAP)

    async def _must_repeat(self) -> bool:
        try:
            return await run_in_child(self._folder, SERVICES_TRIGGER, "render_run")
        except (CannotRun, OSError) as error:
            log.error("The templates cannot follow the catalog: %s", error)
            return True
