"""The cache of base images. A file has its checksum as its name only once that has been verified."""

import asyncio
import contextlib
import hashlib
import logging
import re
import secrets
import time
from collections import Counter, defaultdict
from pathlib import Path

from trimtab_agent.hypervisor.blocking import in_thread
from trimtab_agent.hypervisor.driver import Failed, explain
from trimtab_agent.hypervisor.pool import ABSENT, Pool, entries, make_folder
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import Link
from trimtab_agent.shared.guests import BaseImage
from trimtab_agent.system.durable import create_private, sync_path

log = logging.getLogger(__name__)
KEEP_UNUSED_SECONDS = 6 * 3600.0
_CHECKSUM = re.compile("[0-9a-f]{64}")
_DRAFT = ".part"
_WRITE_BYTES = 2**20


def check_description(image: BaseImage) -> None:
    """The checksum becomes a file's name, and the format an argument of QEMU."""
    if not _CHECKSUM.fullmatch(image.sha256) or image.format not in ("raw", "qcow2"):
        raise Failed("The order does not name a raw or qcow2 image by its SHA-256 checksum.")


class ImageCache:
    def __init__(self, pool: Pool, link: Link) -> None:
        self._pool = pool
        self._link = link
        self._fetches: dict[str, asyncio.Task[None]] = {}
        self._waiters: Counter[str] = Counter()
        self._verified: dict[str, tuple[int, int, int]] = {}
        self._last_used: defaultdict[str, float] = defaultdict(time.monotonic)
        self._dropping = asyncio.Lock()

    def path(self, image: BaseImage) -> Path:
        return self._pool.images / image.sha256

    async def ensure(self, image: BaseImage) -> None:
        """Callers share one download, which ends when the last of them is cancelled."""
        key = image.sha256
        async with self._dropping:
            self._last_used[key] = time.monotonic()
        if key not in self._fetches or self._fetches[key].done():
            self._fetches[key] = asyncio.create_task(self._fetch(image))
        self._waiters[key] += 1
        try:
            await asyncio.shield(self._fetches[key])
        finally:
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key]
                fetch = self._fetches.pop(key)
                fetch.cancel()
                await asyncio.wait([fetch])

    async def download(self, image: BaseImage, target: Path) -> None:
        draft = self._pool.images / f"{secrets.token_hex(8)}{_DRAFT}"
        await in_thread(make_folder, draft.parent)
        file = await in_thread(create_private, draft)
        try:
            digest, size, pending = hashlib.sha256(), 0, bytearray()
            async with contextlib.aclosing(self._link.download(f"image/{image.sha256}")) as chunks:
                async for chunk in chunks:
                    size += len(chunk)
                    if size > image.size:
                        break
                    digest.update(chunk)
                    pending += chunk
                    if len(pending) >= _WRITE_BYTES or size == image.size:
                        await in_thread(file.write, pending)
                        pending = bytearray()
            if size != image.size or digest.hexdigest() != image.sha256:
                raise Failed(f"The image {image.sha256[:12]} arrived with the wrong size or checksum.")
            await in_thread(file.close)
            await in_thread(sync_path, draft)
            await in_thread(draft.replace, target)
        except Unreachable as error:
            raise Failed(f"Cannot fetch the image {image.sha256[:12]}: {str(error).rstrip('.')}.") from None
        finally:
            with contextlib.suppress(OSError):
                draft.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                file.close()

    def remove_drafts(self) -> None:
        for entry in entries(self._pool.images):
            if entry.suffix == _DRAFT:
                entry.unlink()

    async def keep_tidy(self) -> None:
        while True:
            try:
                async with self._dropping:
                    await in_thread(self._drop_unused)
            except OSError as error:
                log.warning("Unused images are not dropped. %s", explain(error))
            await asyncio.sleep(KEEP_UNUSED_SECONDS / 24)

    def _drop_unused(self) -> None:
        in_use, now = self._pool.images_in_use(), time.monotonic()
        for entry in entries(self._pool.images):
            if entry.name in in_use:
                self._last_used[entry.name] = now
            elif _CHECKSUM.fullmatch(entry.name) and now - self._last_used[entry.name] > KEEP_UNUSED_SECONDS:
                entry.unlink()
                del self._last_used[entry.name]
                self._verified.pop(entry.name, None)

    async def _fetch(self, image: BaseImage) -> None:
        if not await in_thread(self._is_sound, image):
            await self.download(image, self.path(image))
            self._verified[image.sha256] = await in_thread(_stamp, self.path(image))

    def _is_sound(self, image: BaseImage) -> bool:
        """Reads the file once in each run of the agent, and again whenever it has been written to."""
        path = self.path(image)
        try:
            stamp = _stamp(path)
        except ABSENT:
            return False
        if self._verified.get(image.sha256) != stamp:
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != image.sha256:
                    log.warning("The cached image %s is damaged, and is fetched again.", path)
                    return False
            self._verified[image.sha256] = stamp
        return True


def _stamp(path: Path) -> tuple[int, int, int]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
