"""Learns from the server which install this is, and which guests are this host's though their marks do not say so."""

import asyncio
import logging
from uuid import UUID

from trimtab_agent.hypervisor.blocking import in_thread
from trimtab_agent.hypervisor.host import Host
from trimtab_agent.runtime import identity
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared import guests

log = logging.getLogger(__name__)


class Adoption:
    def __init__(self, host: Host, folder: DataFolder) -> None:
        self._host = host
        self._folder = folder
        self._due: tuple[UUID, ...] = ()
        self.done = asyncio.Event()  # until then, an order could find its own guest marked as another's

    def receive(self, report: guests.HypervisorReport, reply: guests.HypervisorReply) -> None:
        if reply.install and reply.install != self._host.identity.install:
            if report.problem:  # it listed no guests, so the reply cannot say which of them need a new mark
                return
            self._host.identity.install = reply.install
            try:
                self._folder.write(identity.FILE, self._host.identity)
            except OSError as error:  # every reply names it
                log.warning("The install's ID is not saved: %s.", error.strerror)
        self._due = reply.adopt
        if not self._due:
            self.done.set()

    async def adopt_and_survey(self) -> guests.HypervisorReport:
        if due := self._due:
            await in_thread(self._host.adopt, due)
            if self._due is due:
                self._due = ()
            self.done.set()
        return await in_thread(self._host.survey)
