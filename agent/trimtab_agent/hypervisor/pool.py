"""The folder that holds images and guests' files. Its parts are made on demand, so a repair needs no restart."""

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.guests import CONSOLE_BYTES
from trimtab_agent.system.durable import create_private, sync_path

ABSENT = (FileNotFoundError, NotADirectoryError)
# QEMU may run as another user. It can pass through the folders, and libvirt hands it the files that it needs.
FOLDER_MODE = 0o711
# The BIOS begins with these, which would wipe the terminal of whoever reads the log.
_TERMINAL_RESET = re.compile(rb"\x1bc\x1b\[\?7[lh]\x1b\[2J(\x1b\[0m)?")


@dataclass(frozen=True)
class GuestFiles:
    folder: Path

    @property
    def disk(self) -> Path:
        return self.folder / "disk.qcow2"

    @property
    def image(self) -> Path:
        """A link that keeps the cached image from being dropped. A canary has its own copy here."""
        return self.folder / "image"

    @property
    def seed(self) -> Path:
        return self.folder / "seed.iso"

    @property
    def serial_log(self) -> Path:
        return self.folder / "serial.log"

    def has_run(self) -> bool:
        """Protects the disk even when the domain, and its metadata, are gone."""
        return (self.folder / "has-run").exists()

    def record_run(self) -> None:
        if not self.has_run():
            create_private(self.folder / "has-run").close()
            sync_path(self.folder)

    def console(self, last_bytes: int = CONSOLE_BYTES) -> str:
        try:
            with self.serial_log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - last_bytes))
                return _TERMINAL_RESET.sub(b"", log.read(last_bytes)).replace(b"\0", b"").decode(errors="replace")
        except ABSENT:
            return ""

    def log_size(self) -> int:
        try:
            return self.serial_log.stat().st_size
        except ABSENT:
            return 0

    def keep_log_under(self, logs: Path) -> None:
        """Before it is first written. A link takes its place here."""
        log = logs / self.folder.name / self.serial_log.name
        self.serial_log.unlink()
        self.serial_log.symlink_to(log)  # first, so that `remove` finds whatever is made
        make_folder(log.parent)
        create_private(log).close()

    def remove(self) -> None:
        if self.serial_log.is_symlink() and (logs := self.serial_log.readlink().parent).name == self.folder.name:
            with contextlib.suppress(*ABSENT):
                shutil.rmtree(logs)  # with the older parts that virtlogd has put aside
        if self.folder.exists():
            shutil.rmtree(self.folder)


class Pool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.images = path / "images"
        self._guests = path / "guests"

    def own(self) -> None:
        """Holds the pool until this process ends, since an agent clears away files that it cannot account for."""
        try:
            make_folder(self.path)
            fcntl.flock(os.open(self.path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotRun(f"Another agent uses the pool {self.path}. Give this one its own --pool.") from None
        except OSError:
            return  # builds will fail and say why, while the guests that exist are still reported

    def files(self, guest: UUID) -> GuestFiles:
        return GuestFiles(self._guests / str(guest))

    def holds(self, guest: UUID) -> bool:
        with contextlib.suppress(OSError):
            return self.files(guest).folder.is_dir()
        return False

    def guests(self) -> list[UUID]:
        found = []
        for entry in entries(self._guests):
            with contextlib.suppress(ValueError):
                found.append(UUID(entry.name))
        return found

    def images_in_use(self) -> set[str]:
        links = (self.files(guest).image for guest in self.guests())
        return {link.readlink().name for link in links if link.is_symlink()}

    def space(self) -> tuple[int, int]:
        """The size of its file system and what is free there, in bytes."""
        for path in (self.path, *self.path.parents):
            with contextlib.suppress(OSError):
                usage = shutil.disk_usage(path)
                return usage.total, usage.free
        return 0, 0

    def space_held_by(self, files: Iterable[str]) -> int:
        """In bytes. A file that cannot be seen, or lies on another file system, holds none."""
        held = 0
        for file in files:
            with contextlib.suppress(OSError):
                stat = Path(file).stat()
                held += stat.st_blocks * 512 if stat.st_dev == self.path.stat().st_dev else 0
        return held


def entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except ABSENT:
        return []


def make_folder(path: Path) -> None:
    if not path.parent.exists():
        make_folder(path.parent)
    with contextlib.suppress(FileExistsError):
        path.mkdir()
        path.chmod(FOLDER_MODE)  # whatever the umask
