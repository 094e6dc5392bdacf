"""What each wish means for a guest."""

import time

from msgspec.structs import replace

from trimtab_agent.hypervisor.blocking import in_thread
from trimtab_agent.hypervisor.builds import RETRY_SECONDS, Builder
from trimtab_agent.hypervisor.driver import Failed, Unavailable
from trimtab_agent.hypervisor.host import Host, OwnGuest
from trimtab_agent.hypervisor.job import Job
from trimtab_agent.shared import guests
from trimtab_agent.shared.text import quoted

STOP_GRACE_SECONDS = 60.0
ASK_AGAIN_SECONDS = 10.0  # a system that is still booting misses the power button


class Wishes:
    def __init__(self, host: Host, builder: Builder) -> None:
        self._host = host
        self._driver = host.driver
        self._builder = builder

    async def carry_out(self, job: Job) -> None:
        match job.order.wish:
            case guests.BUILD:
                await self._builder.build(job)
            case guests.CANARY:
                await self._builder.canary(job)
            case guests.START | guests.STOP | guests.REBOOT | guests.DISCARD | guests.DELETE:
                await self._change_when_possible(job)
            case unknown:
                raise Failed(f"This agent does not know the wish {quoted(unknown)}. Upgrade it.")

    async def _change_when_possible(self, job: Job) -> None:
        """A build can go to another host, so it fails while libvirt is away. These cannot, so they wait."""
        while True:
            try:
                return await self._change(job)
            except Unavailable:
                await job.sleep(RETRY_SECONDS)

    async def _change(self, job: Job) -> None:
        order = job.order
        found = await in_thread(self._host.find, order.guest)
        if order.wish == guests.DELETE:
            await in_thread(self._host.remove, order.guest)
        elif order.wish == guests.DISCARD:
            await in_thread(self._discard, order, found)
        elif found is None:
            raise Failed("The guest is not on this host.")
        elif order.step == found.mark.step:  # not `<=`: a restored server counts from an earlier number
            return
        elif order.wish == guests.START:
            await in_thread(self._start, order, found)
        elif order.wish == guests.REBOOT:
            await in_thread(self._reboot, order, found)
        else:
            await self._stop(job, found)

    def _discard(self, order: guests.GuestOrder, found: OwnGuest | None) -> None:
        if found and found.has_run:
            raise Failed("The guest has run, so it is kept until it is deleted.")
        if not self._host.pool.files(order.guest).has_run():
            self._host.remove(order.guest)

    def _start(self, order: guests.GuestOrder, found: OwnGuest) -> None:
        mark = replace(found.mark, has_run=True)
        if not found.mark.has_run:
            self._host.pool.files(order.guest).record_run()
            self._driver.set_mark(order.guest, mark)
        self._driver.run(order.guest)
        self._driver.set_autostart(order.guest, True)
        self._driver.set_mark(order.guest, replace(mark, step=order.step))

    def _reboot(self, order: guests.GuestOrder, found: OwnGuest) -> None:
        if found.power != guests.RUNNING:
            raise Failed("The guest is not running, so it cannot be rebooted.")
        # Recorded first: unlike the other wishes, this one does harm when it is repeated.
        self._driver.set_mark(order.guest, replace(found.mark, step=order.step))
        try:
            self._driver.reboot(order.guest, order.force)
        except Unavailable:
            raise Failed("libvirt went away during the reboot, which may not have happened.") from None
        except Failed:
            self._driver.set_mark(order.guest, found.mark)
            raise

    async def _stop(self, job: Job, found: OwnGuest) -> None:
        guest = job.order.guest
        await in_thread(self._driver.set_autostart, guest, False)
        ask_at = time.monotonic()
        deadline = ask_at + (0 if job.order.force else STOP_GRACE_SECONDS)
        while time.monotonic() < deadline and await self._is_running(job):
            if time.monotonic() >= ask_at:
                await in_thread(self._driver.ask_to_stop, guest)
                ask_at += ASK_AGAIN_SECONDS
            await job.sleep(0.25)
        await in_thread(self._driver.power_off, guest)
        await in_thread(self._driver.set_mark, guest, replace(found.mark, step=job.order.step))

    async def _is_running(self, job: Job) -> bool:
        found = await in_thread(self._host.find, job.order.guest)
        return found is not None and found.power == guests.RUNNING
