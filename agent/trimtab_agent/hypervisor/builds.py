"""Builds guests and canaries along one path. A build that does not succeed leaves nothing behind."""

import asyncio
from uuid import UUID

from trimtab_agent.hypervisor.blocking import in_thread
from trimtab_agent.hypervisor.driver import MIB, Failed, Mark, NoRoom, Unavailable
from trimtab_agent.hypervisor.host import Host
from trimtab_agent.hypervisor.images import ImageCache, check_description
from trimtab_agent.hypervisor.job import Job
from trimtab_agent.hypervisor.pool import make_folder
from trimtab_agent.shared import canary, guests
from trimtab_agent.system.durable import create_private

CANARY_SECONDS = 60.0  # when the order names no limit
CANARY_SHARE = 0.8  # of the server's patience; the rest is for removing it and reporting
SPARE_BYTES = 64 * MIB  # for an empty overlay, a seed and a log
RETRY_SECONDS = 1.0


class Builder:
    def __init__(self, host: Host, images: ImageCache) -> None:
        self._host = host
        self._images = images

    async def build(self, job: Job) -> None:
        found = await in_thread(self._host.find, job.order.guest)
        if found and (found.has_run or found.power == guests.PAUSED):
            return
        await in_thread(self._clear_remains, job.order.guest)
        await self._create(job, download_seconds=None)

    async def canary(self, job: Job) -> None:
        guest, clock = job.order.guest, asyncio.get_running_loop().time
        seconds = (job.order.seconds or CANARY_SECONDS) * CANARY_SHARE
        deadline = clock() + seconds
        await in_thread(self._clear_remains, guest)
        await self._create(job, download_seconds=seconds)
        try:
            await in_thread(self._host.driver.run, guest)
            while canary.MARKER not in await in_thread(self._host.pool.files(guest).console):
                if clock() > deadline:
                    raise Failed(f"The canary started, but its serial log showed no marker within {seconds:.0f} s.")
                await job.sleep(0.1)
        except Exception:
            await self._tear_down(guest)
            raise
        await self._tear_down(guest)  # not in `finally`: the agent's exit must not wait for libvirt

    async def _create(self, job: Job, download_seconds: float | None) -> None:
        order, spec = job.order, job.order.spec
        if spec is None:
            raise Failed("The order does not say what to build.")
        check_description(spec.image)
        is_canary, files = order.wish == guests.CANARY, self._host.pool.files(order.guest)
        await in_thread(self._check_room, spec)
        try:
            await in_thread(make_folder, files.folder)
            if is_canary:
                fetch = self._images.download(spec.image, files.image)
            else:
                await in_thread(files.image.symlink_to, self._images.path(spec.image))
                fetch = self._images.ensure(spec.image)
            try:
                async with asyncio.timeout(download_seconds):
                    await job.unless_withdrawn(fetch)
            except TimeoutError:
                raise Failed(f"The image {spec.image.sha256[:12]} did not arrive in time.") from None
            # Made here so that it stays private, and readable by the agent.
            await in_thread(lambda: create_private(files.serial_log).close())
            await in_thread(self._host.driver.make_disks, spec, files)
            job.check()
        except Exception:
            await in_thread(files.remove)
            raise
        mark = Mark(
            host=self._host.identity.host,
            install=self._host.identity.install,
            name=spec.name,
            disk_gb=spec.disk_gb,
            step=order.step,
            canary=is_canary,
            guest=str(order.guest),
            instance=spec.instance_id,
        )
        try:
            await in_thread(self._host.driver.create_paused, order.guest, spec, files, mark)
            job.check()
        except Exception:
            await self._tear_down(order.guest)
            raise

    def _clear_remains(self, guest: UUID) -> None:
        found = self._host.find(guest)
        if (found and found.has_run) or self._host.pool.files(guest).has_run():
            raise Failed("A guest with this ID has run here, and its disk is not overwritten.")
        self._host.remove(guest)

    def _check_room(self, spec: guests.GuestSpec) -> None:
        """Only what no overcommit could make fit. The rest is for the scheduler to judge."""
        machine, pool = self._host.driver.machine(), self._host.pool.path
        has = self._host.capacity(machine)
        if spec.vcpus > has.vcpus:
            raise NoRoom(f"The guest needs {spec.vcpus} vCPUs, and this host has {has.vcpus} CPUs.")
        if spec.memory_mb > has.memory_mb:
            raise NoRoom(f"The guest needs {spec.memory_mb} MB of memory, and this host has {has.memory_mb} MB.")
        if spec.disk_gb > has.disk_gb:
            raise NoRoom(f"The guest needs a disk of {spec.disk_gb} GB, and {pool} holds {has.disk_gb} GB in all.")
        needed = SPARE_BYTES + (0 if self._images.path(spec.image).exists() else spec.image.size)
        if needed > machine.free_bytes:
            raise NoRoom(f"The build needs {needed // MIB} MB, and {pool} has {machine.free_bytes // MIB} MB free.")

    async def _tear_down(self, guest: UUID) -> None:
        """Waits for libvirt if it must, because a result says that nothing is left."""
        while True:
            try:
                return await in_thread(self._host.remove, guest)
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
