"""Wires the parts of DNS together."""

import asyncio
import contextlib
import logging
import socket

from trimtab_agent.runtime.identity import Identity
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.dns.access import Access
from trimtab_agent.services.dns.directory import Directory
from trimtab_agent.services.dns.resolver import Resolver
from trimtab_agent.services.dns.transports import serve_tcp, serve_udp
from trimtab_agent.services.sync import Syncer
from trimtab_agent.system.listening import address_of

log = logging.getLogger(__name__)
FIRST_CONTACT_SECONDS = 2.0


class Dns:
    def __init__(
        self, tcp: socket.socket, udp: socket.socket, secret: str, copy: CatalogCopy, syncer: Syncer, identity: Identity
    ) -> None:
        self._identity = identity
        self._tcp = tcp
        self._udp = udp
        self._copy = copy
        self._access = Access(secret)
        self._directory = Directory(copy, self._access, lambda: syncer.written_index)
        self.address = address_of(tcp)

    @property
    def problem(self) -> str:
        return self._access.problem

    async def run(self, tried: asyncio.Event) -> None:
        # Early queries wait in the sockets, rather than be told that the server is away.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_CONTACT_SECONDS):
                await tried.wait()
                await self._copy.catch_up()
        log.info("Serving DNS on %s.", self.address)
        resolve = Resolver(self._directory, self._identity).resolve
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._directory.watch_rights())
            tasks.create_task(serve_udp(self._udp, resolve))
            tasks.create_task(serve_tcp(self._tcp, resolve))
