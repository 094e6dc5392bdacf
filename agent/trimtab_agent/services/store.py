"""Keeps the registry on disk, and tells those who follow it when it has changed."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.services.registry import Registry

log = logging.getLogger(__name__)
FILE = "services.json"
LAZY_SAVE_SECONDS = 5.0


class NotSaved(Exception):
    """The change was undone, because it could not be made to last."""


class Store:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self.registry = folder.read(FILE, Registry) or Registry()
        self._saved = self.registry.copy()
        self.sync_due = asyncio.Event()
        self.checks_changed = asyncio.Event()

    @contextlib.contextmanager
    def promised(self) -> Iterator[Registry]:
        """For a change that a caller will be told is done: it is on disk, or it is undone."""
        before = self.registry.copy()
        try:
            yield self.registry
            self._save()
        except OSError as error:
            self.registry.restore(before)
            raise NotSaved(f"The agent cannot write to {self._folder.path}: {error.strerror}.") from None
        finally:
            self._announce()

    @contextlib.contextmanager
    def observed(self) -> Iterator[Registry]:
        """For a fact, such as a failed check: it travels even when the disk is full."""
        yield self.registry
        self.save_if_possible()
        self._announce()

    def save_if_possible(self) -> None:
        try:
            self._save()
        except OSError as error:
            log.error("Cannot write to %s: %s.", self._folder.path, error.strerror)

    async def save_lazily(self) -> None:
        """Picks up what is not worth a write of its own: output, and the renewal of a TTL."""
        try:
            while True:
                await asyncio.sleep(LAZY_SAVE_SECONDS)
                self.save_if_possible()
        finally:
            self.save_if_possible()

    def _save(self) -> None:
        if self.registry != self._saved:
            self._folder.write(FILE, self.registry)
            self._saved = self.registry.copy()

    def _announce(self) -> None:
        self.sync_due.set()
        self.checks_changed.set()
