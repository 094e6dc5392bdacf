"""Wires the parts of the hypervisor feature together."""

import asyncio
import logging

from trimtab_agent.hypervisor.adoption import Adoption
from trimtab_agent.hypervisor.blocking import in_thread
from trimtab_agent.hypervisor.builds import RETRY_SECONDS, Builder
from trimtab_agent.hypervisor.consoles import Consoles
from trimtab_agent.hypervisor.driver import Driver, Failed, Unavailable, explain
from trimtab_agent.hypervisor.host import Host
from trimtab_agent.hypervisor.images import ImageCache
from trimtab_agent.hypervisor.orders import Orders
from trimtab_agent.hypervisor.pool import Pool
from trimtab_agent.hypervisor.reports import Reporter
from trimtab_agent.hypervisor.wishes import Wishes
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.status import GuestStatus, HypervisorStatus
from trimtab_agent.shared.guests import HypervisorReport

log = logging.getLogger(__name__)


class Hypervisor:
    def __init__(self, link: Link, folder: DataFolder, driver: Driver, pool: Pool, reserved_memory_mb: int) -> None:
        self._link = link
        self._pool = pool
        self._host = Host(link.identity, driver, pool, reserved_memory_mb)
        self._adoption = Adoption(self._host, folder)
        self._images = ImageCache(pool, link)
        self.orders = Orders()
        self._reporter = Reporter(link, self.orders, self._adoption, str(pool.path))

    async def run(self) -> None:
        if not self._link.identity.host:  # the name decides which guests are ours
            await self._link.up.wait()
        host = self._host
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._reporter.watch())
            tasks.create_task(self._reporter.send_changes())
            tasks.create_task(Consoles(self._link, self._pool, self._reporter).run())
            await self._adoption.done.wait()
            await self._remove_leftovers(host)
            tasks.create_task(self._images.keep_tidy())
            await self.orders.run(Wishes(host, Builder(host, self._images)).carry_out)

    def status(self) -> HypervisorStatus:
        report = self._reporter.latest or HypervisorReport(0, "", "It has not been read yet.")
        return HypervisorStatus(
            driver=report.driver,
            pool=str(self._pool.path),
            problem=report.problem,
            refusal=self._reporter.refusal,
            guests=tuple(GuestStatus(str(each.id), each.name, each.power, each.ours) for each in report.guests),
        )

    async def _remove_leftovers(self, host: Host) -> None:
        while True:
            try:
                await in_thread(host.remove_leftovers)
                return await in_thread(self._images.remove_drafts)
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
            except (Failed, OSError) as error:
                log.warning("Leftovers of earlier builds remain. %s", explain(error))
                return None
