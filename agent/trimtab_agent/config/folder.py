"""DATA/config: where each part of the configuration's state lies, and the locks that its processes share."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder, try_lock
from trimtab_agent.system.durable import sync_path

T = TypeVar("T")
RUN_LOCK = "run.lock"
OUTBOX_LOCK = "outbox.lock"
WRITE_LOCK = "write.lock"  # for a file that more than one process writes


class ConfigData(DataFolder):
    def __init__(self, data: Path) -> None:
        self.data = DataFolder(data.absolute())
        super().__init__(self.data.path / "config")
        self.backups = self.path / "backups"
        self.services = self.path / "services"
        self.plugins = self.path / "plugins"
        self.sources = self.path / "sources"
        self.outbox = self.path / "outbox"
        self.records = self.path / "records"
        self.local = self.path / "local"  # the records and services of `apply SITE.yaml`
        self.local_records = self.local / "records"

    def create(self) -> None:
        parts = (self.backups, self.services, self.plugins, self.sources, self.outbox, self.records, self.local)
        try:
            for path in (self.data.path, self.path, *parts):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise CannotRun(f"Cannot use {self.data.path} as the data folder: {error.strerror}.") from None

    def recall(self, name: str, kind: type[T]) -> T | None:
        """For what can be had again, so that a damaged file is as good as none."""
        try:
            return self.read(name, kind)
        except CannotRun:
            return None

    def keep(self, name: str, value: object) -> None:
        if self.recall(name, type(value)) != value:
            self.write(name, value)

    def forget(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self.path / name).unlink()
            sync_path(self.path)

    @contextlib.contextmanager
    def locked(self, name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        with self.locked_if_free(name) as held:
            if held:
                yield
                return
        on_wait()
        with self._opened(name) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def locked_if_free(self, name: str) -> Iterator[bool]:
        with self._opened(name) as descriptor:
            yield try_lock(descriptor, fcntl.LOCK_EX)

    @contextlib.contextmanager
    def _opened(self, name: str) -> Iterator[int]:
        try:
            descriptor = os.open(self.path / name, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise CannotRun(f"Cannot use {self.path}: {error.strerror}.") from None
        try:
            yield descriptor
        finally:
            os.close(descriptor)
