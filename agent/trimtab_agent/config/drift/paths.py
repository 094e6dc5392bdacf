"""Says which managed paths may have changed: by inotify where it can, and by comparing their status where it cannot.

inotify watches a directory's inode and not its path. So each directory and link on the way is watched too, and a
change to one of those has the watches set again.
"""

import asyncio
import contextlib
import errno
import itertools
import os
import stat
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from asyncinotify import Event, Inotify, Mask, Watch

from trimtab_agent.config.drift.watchlist import Aspect
from trimtab_agent.runtime.waiting import wait_for

SWEEP_SECONDS = 120.0  # for what inotify never tells: a write by another hard link or NFS client, or a mount
POLL_SECONDS, POLLS_A_SECOND = 0.5, 2000
EVENTS_AT_ONCE = 2000  # so that a storm overflows the kernel's queue, rather than take the agent's time
_ENTRIES = Mask.CREATE | Mask.DELETE | Mask.MOVE
_CHANGES = _ENTRIES | Mask.ATTRIB | Mask.MODIFY
_LOST = Mask.IGNORED | Mask.UNMOUNT
_LIMITS = {errno.ENOSPC: "fs.inotify.max_user_watches", errno.EMFILE: "fs.inotify.max_user_instances"}


@dataclass(slots=True)
class _Folder:
    watch: Watch
    paths: tuple[str, ...] = ()  # as the catalog spells it, which may be through links
    ways: set[str] | None = None  # its entries that lead on to managed paths


class PathWatch:
    """`changes` blocks on the file system. Call nothing else meanwhile."""

    def __init__(self) -> None:
        self.polled: list[str] = []
        self.why_polled = ""
        self._aspects: Mapping[str, int] = {}
        self._signs: dict[str, int] = {}
        self._inotify: Inotify | None = None
        self._folders: dict[int, _Folder] = {}
        self._touched: set[str] = set()
        self._sweep_at = self._poll_at = 0.0

    def follow(self, aspects: Mapping[str, int]) -> None:
        """Each of these paths then counts as changed."""
        self._aspects, self._signs, self._touched, self._sweep_at = aspects, {}, set(), 0.0

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()

    @property
    def poll_seconds(self) -> float:
        return max(POLL_SECONDS, len(self.polled) / POLLS_A_SECOND)

    async def wait(self, seconds: float) -> None:
        """Until inotify has something to tell, or a poll is due."""
        told, loop = asyncio.Event(), asyncio.get_running_loop()
        if self.polled:
            seconds = min(seconds, self._poll_at - time.monotonic())
        with contextlib.ExitStack() as stack:
            if self._inotify:
                loop.add_reader(self._inotify.fd, told.set)
                stack.callback(loop.remove_reader, self._inotify.fd)
            await wait_for(told, seconds)

    def is_due(self) -> bool:
        for event in itertools.islice(self._inotify or (), EVENTS_AT_ONCE):
            self._note(event)
        now = time.monotonic()
        return bool(self._touched) or now >= self._sweep_at or (bool(self.polled) and now >= self._poll_at)

    def changes(self) -> set[str]:
        touched, self._touched, now = self._touched, set(), time.monotonic()
        self._compare(touched)
        if now >= self._sweep_at:
            self._sweep_at = now + SWEEP_SECONDS
            self._set_watches()  # first, so that no change falls between the two
            return touched | self._compare(self._aspects)
        if now >= self._poll_at:
            self._poll_at = now + self.poll_seconds
            return touched | self._compare(self.polled)
        return touched

    def _note(self, event: Event) -> None:
        folder = self._folders.get(event.watch.wd) if event.watch else None
        if Mask.Q_OVERFLOW in event.mask or (folder and event.mask & _LOST):
            self._sweep_at = 0.0
        if folder is None or event.name is None:
            return
        name, is_of_entry = str(event.name), bool(event.mask & _ENTRIES)
        if folder.ways and name in folder.ways:
            self._sweep_at = 0.0
        for parent in folder.paths:
            aspects = self._aspects.get(path := os.path.join(parent, name))
            if aspects is not None and (aspects & Aspect.CONTENT or Mask.MODIFY not in event.mask):
                self._touched.add(path)
            if is_of_entry and self._aspects.get(parent, 0) & Aspect.ENTRIES:
                self._touched.add(parent)

    def _compare(self, paths: Iterable[str]) -> set[str]:
        changed = set()
        for path in paths:
            if (sign := _sign_of(path, self._aspects[path])) != self._signs.get(path):
                self._signs[path] = sign
                changed.add(path)
        return changed

    def _set_watches(self) -> None:
        earlier, self._folders = self._folders, {}
        reached: dict[str, str | None] = {}
        covered: dict[str, bool] = {}
        self.polled, self.why_polled = [], ""
        for path, aspects in self._aspects.items():
            folders = (os.path.dirname(path), path) if aspects & Aspect.ENTRIES.value else (os.path.dirname(path),)
            for folder in folders:
                if folder not in covered:
                    covered[folder] = self._cover(folder, reached)
            if not all(covered[folder] for folder in folders):
                self.polled.append(path)
        for key in earlier.keys() - self._folders.keys():
            with contextlib.suppress(OSError):  # it went with its directory
                assert self._inotify
                self._inotify.rm_watch(earlier[key].watch)

    def _cover(self, path: str, reached: dict[str, str | None]) -> bool:
        """Whether inotify will tell of changes in this directory, or else of its coming."""
        try:
            if real := self._reach(path, reached):
                self._watch(real, _CHANGES).paths += (path,)
        except OSError as error:
            limit = _LIMITS.get(error.errno or 0)
            self.why_polled = f"{limit} is used up" if limit else f"{path} cannot be watched ({error.strerror})"
            return False
        return True

    def _reach(self, path: str, reached: dict[str, str | None]) -> str | None:
        """Watches the way to a directory. Returns its path without links, or None if the way ends before it."""
        here, rest, hops = "/", path.split("/")[::-1], 0
        while rest:
            if (name := rest.pop()) in ("", ".", ".."):
                here = os.path.dirname(here) if name == ".." else here
                continue
            step = os.path.join(here, name)
            if step not in reached:
                folder = self._watch(here, _ENTRIES)
                folder.ways = folder.ways or set()
                folder.ways.add(name)
                reached[step] = _what_is_at(step)
            if (target := reached[step]) is None or (hops := hops + bool(target)) > 40:
                return None
            if target:
                here = "/" if target.startswith("/") else here
                rest += target.split("/")[::-1]
            else:
                here = step
        return here

    def _watch(self, real: str, mask: Mask) -> _Folder:
        self._inotify = self._inotify or Inotify(cache_size=64, sync_timeout=0)
        watch = self._inotify.add_watch(real, mask | Mask.MASK_ADD | Mask.ONLYDIR | Mask.EXCL_UNLINK)
        return self._folders.setdefault(watch.wd, _Folder(watch))


def _what_is_at(path: str) -> str | None:
    """A link's target, "" for a directory, and None for all else."""
    try:
        mode = os.lstat(path).st_mode
        return os.readlink(path) if stat.S_ISLNK(mode) else "" if stat.S_ISDIR(mode) else None
    except FileNotFoundError:
        return None


def _sign_of(path: str, aspects: int) -> int:
    """Leaves out what is not managed, or a log file whose mode alone is would be checked without end."""
    try:
        status = os.lstat(path)
        parts: list[object] = [status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid]
        if aspects & Aspect.CONTENT.value:
            parts += (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if aspects & Aspect.ENTRIES.value and stat.S_ISDIR(status.st_mode):
            parts.append(frozenset(os.listdir(path)))
        if aspects & Aspect.ACL.value:
            names = sorted(name for name in os.listxattr(path, follow_symlinks=False) if "posix_acl" in name)
            parts += (os.getxattr(path, name, follow_symlinks=False) for name in names)
    except OSError as error:
        parts = [error.errno]
    return hash(tuple(parts))
