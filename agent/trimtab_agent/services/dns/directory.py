"""Looks services, nodes and guests up in the agent's copy, with the rights of the DNS token.

A name is first sought in the list of all names. So one that does not exist costs the server nothing, and takes no
place in the copy from one that does.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.dns.access import Access
from trimtab_agent.services.ledger import Refused
from trimtab_agent.shared import catalog
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.catalog import ListedGuest, ListedNode, Slice

PATIENCE = 2.0  # a new name takes two questions to the server, and clients give up after about 5 s
REVIEW_SECONDS = 10.0  # a token expires without any word from the server


class Denied(Exception):
    """The token may not read this name."""


class Directory:
    """Its lookups raise Denied, Refused for a token that is no good, and Unreachable when there is no telling."""

    def __init__(self, copy: CatalogCopy, access: Access, written_index: Callable[[], int]) -> None:
        self._copy = copy
        self._access = access
        self._written_index = written_index
        self._names: dict[str, tuple[Slice, dict[str, str]]] = {}  # for each list, its names by their lower case

    async def service(self, name: str) -> Slice:
        rights, topic = await self._rights_to_read("service", name), catalog.service_topic(name)
        if not self._copy.holds(topic) and not await self._is_listed(name):
            self._insist_on_contact()
            return Slice()
        visible = (await self._slice(topic)).visible_to([rights])
        if not visible.services and not rights.may_read_all("node") and await self._is_listed(name):
            raise Denied(self._access.note_denial("node", None))
        return visible

    async def node(self, name: str) -> ListedNode | None:
        await self._rights_to_read("node", name)
        everything, names = await self._list(catalog.ALL_NODES)
        if name in names:
            return everything.nodes[names[name]]
        self._insist_on_contact()
        return None

    async def guest(self, tenant: str, label: str) -> ListedGuest | None:
        await self._rights_to_read("tenant", tenant)
        topic = catalog.tenant_topic(tenant)
        exists = self._copy.holds(topic) or tenant in (await self._slice(catalog.ALL_TENANTS)).tenants
        if exists and (listed := (await self._slice(topic)).tenants.get(tenant, {}).get(label)):
            return listed
        self._insist_on_contact()
        return None

    async def watch_rights(self) -> None:
        """Finds a lack of rights before any client does, and keeps the token in the copy."""
        while True:
            with contextlib.suppress(Refused, Unreachable):
                await self._rights()
            await wait_for(self._copy.changed, REVIEW_SECONDS)

    async def _rights_to_read(self, resource: str, name: str) -> Rights:
        rights = await self._rights()
        if not rights.may_read(resource, name):
            raise Denied(self._access.note_denial(resource, name))
        return rights

    async def _rights(self) -> Rights:
        try:
            await self._if_in_contact(lambda: self._copy.rights(self._access.proof))
            rights = self._copy.held_rights(self._access.proof)
        except Refused as refusal:
            self._access.note_refusal(str(refusal))
            raise
        self._access.note_rights(rights)
        return rights

    async def _is_listed(self, service: str) -> bool:
        return service in (await self._list(catalog.ALL_SERVICES))[1]

    async def _list(self, topic: str) -> tuple[Slice, dict[str, str]]:
        everything = await self._slice(topic)
        if topic not in self._names or self._names[topic][0] is not everything:
            self._names[topic] = everything, {name.lower(): name for name in (*everything.tags, *everything.nodes)}
        return self._names[topic]

    async def _slice(self, topic: str) -> Slice:
        await self._if_in_contact(lambda: self._copy.read(self._access.proof, topic, self._written_index(), False))
        return self._copy.held_slice(topic)

    async def _if_in_contact(self, fetch: Callable[[], Awaitable[object]]) -> None:
        """Queries neither wait for a server that is away, nor hurry the agent's attempts to reach it."""
        if self._copy.age() is None:
            with contextlib.suppress(TimeoutError, Unreachable):
                async with asyncio.timeout(PATIENCE):
                    await fetch()

    def _insist_on_contact(self) -> None:
        if self._copy.age() is not None:
            raise Unreachable("the name may be newer than the copy")
