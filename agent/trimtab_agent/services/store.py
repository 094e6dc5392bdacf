"""Keeps the registry on disk, and tells those who follow it when it has changed."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from trimtab_agent.runtime.clock import SteadyClock
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services.impairments import unwritable
from trimtab_agent.services.journal import Journal
from trimtab_agent.services.registry import Registry
from trimtab_agent.shared.services import Impairment

log = logging.getLogger(__name__)
LAZY_SAVE_SECONDS = 5.0
GATHER_SECONDS = 0.2
HEAD_START_SECONDS = 0.003  # for a result's message, since the wait for the disk stops the loop


class NotSaved(Exception):
    """The change was undone, because it could not be made to last."""


class Store:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._journal = Journal(folder)
        self.registry = self._journal.registry
        self.clock = SteadyClock.of(folder)
        self._impairments: dict[str, Impairment] = {}  # by the part of the agent that met it
        self._save_due = asyncio.Event()
        self.sync_due = asyncio.Event()
        self.checks_changed = asyncio.Event()
        self.changed = asyncio.Event()  # replaced after each change and each new result

    @contextlib.contextmanager
    def promised(self) -> Iterator[Registry]:
        """For a change that a caller will be told is done: it is on disk, or it is undone."""
        before = self.registry.copy()
        try:
            yield self.registry
            self._journal.save()
        except OSError as error:
            self.registry.restore(before)
            self.note_write("services", error)
            raise NotSaved(f"The agent cannot write to {self._folder.path}: {error.strerror}.") from None
        finally:
            self._announce()

    @contextlib.contextmanager
    def observed(self) -> Iterator[Registry]:
        """For a fact, such as a failed check: it travels even when the disk is full."""
        yield self.registry
        self.save_if_possible()
        self._announce()

    def note_result(self) -> None:
        """A check has a new one."""
        self._save_due.set()
        self._tell()

    def set_impairment(self, part: str, impairment: Impairment | None) -> None:
        if self._impairments.get(part) == impairment:
            return
        self._impairments.pop(part, None)
        if impairment:
            log.error("%s", impairment.cause)
            self._impairments[part] = impairment
        by_subject = {each.subject: each for _, each in sorted(self._impairments.items())}
        self.registry.impairments = tuple(by_subject.values())
        self.sync_due.set()

    def note_write(self, part: str, error: OSError | None) -> None:
        self.set_impairment(part, unwritable(self._folder.path, error) if error else None)

    def save_if_possible(self) -> None:
        try:
            self._journal.save()
        except OSError as error:
            self.note_write("services", error)
        else:
            self.note_write("services", None)

    async def save_lazily(self) -> None:
        """Results that come together share a write. The renewal of a TTL is not worth one of its own."""
        try:
            while True:
                await wait_for(self._save_due, LAZY_SAVE_SECONDS)
                await asyncio.sleep(HEAD_START_SECONDS)
                self._save_due.clear()
                self.save_if_possible()
                await asyncio.sleep(LAZY_SAVE_SECONDS if "services" in self._impairments else GATHER_SECONDS)
        finally:
            with contextlib.suppress(OSError):
                self._journal.compact()

    def _announce(self) -> None:
        self.checks_changed.set()
        self._tell()

    def _tell(self) -> None:
        self.sync_due.set()
        self.changed.set()
        self.changed = asyncio.Event()
