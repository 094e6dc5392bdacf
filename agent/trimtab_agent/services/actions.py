"""Changes that callers ask of this agent, each with the right that it needs. `token` is always a token's proof."""

import asyncio
import contextlib
import dataclasses

from msgspec.structs import replace

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import Link
from trimtab_agent.services.checks import CheckRunner
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.ledger import Refused
from trimtab_agent.services.registry import Application, Clash, HeldCheck, HeldService
from trimtab_agent.services.store import Store
from trimtab_agent.services.sync import Syncer
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights, denial
from trimtab_agent.shared.credentials import ANONYMOUS_PROOF
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import NODE_MAINTENANCE, SERVICE_MAINTENANCE, Status
from trimtab_agent.shared.text import clip_output, quoted
from trimtab_agent.shared.tree import BadInput

PUSH_SECONDS = 2.0
MOST_FAULTS_TOLD = 20
_UNKNOWN = "Unknown {0} ID {1}. Ensure that the {0} ID is passed, not the {0} name."  # clients match on Consul's words


class Unknown(Exception):
    """No such service or check on this agent."""


def require_right(rights: Rights, level: str, resource: str, name: str) -> None:
    if not (rights.may_write if level == "write" else rights.may_read)(resource, name):
        raise Refused(denial(resource, level, name))


def _read_with(token: str, check: CheckDefinition) -> CheckDefinition:
    """An alias has the rights of the caller who made it, whoever registers its service before or after."""
    return replace(check, reader=token) if check.type == "alias" and not check.reader else check


class Actions:
    def __init__(self, store: Store, link: Link, syncer: Syncer, runner: CheckRunner, copy: CatalogCopy) -> None:
        self._store = store
        self._registry = store.registry
        self._link = link
        self._syncer = syncer
        self._runner = runner
        self._copy = copy
        self._adding_check = asyncio.Lock()

    def service(self, service_id: str) -> HeldService:
        if service_id not in self._registry.services:
            raise Unknown(_UNKNOWN.format("service", quoted(service_id)))
        return self._registry.services[service_id]

    def check(self, check_id: str) -> HeldCheck:
        if check_id not in self._registry.checks:
            raise Unknown(_UNKNOWN.format("check", quoted(check_id)))
        return self._registry.checks[check_id]

    async def require(self, token: str, level: str, resource: str, name: str, *, fresh: bool = False) -> None:
        require_right(await self._copy.rights(token, fresh=fresh), level, resource, name)

    async def reload_files(self, token: str) -> None:
        """Returns once the catalog has what the files define. Whatever is sound is loaded even if it raises."""
        await self.require(token, "write", "agent", self._link.identity.host)
        self._syncer.reload_files()
        faults = [f"{problem.file}: {problem.message}" for problem in self._registry.problems]
        if not faults:
            await self._syncer.flush()
            faults = [
                f"{held.file}: {held.verdict.reason}"
                for held in self._registry.services.values()
                if held.file and held.verdict and held.verdict.sync not in (wire.IN_SYNC, wire.EVICTED)
            ]
        if faults:
            raise BadInput("\n".join(["The files were read, but not all took effect:", *faults[:MOST_FAULTS_TOLD]]))

    async def register_service(self, application: Application) -> None:
        checks = tuple(_read_with(application.token, check) for check in application.registration.checks)
        application = dataclasses.replace(application, registration=replace(application.registration, checks=checks))
        if self._link.down.is_set() and self._registry.is_repeat(application):
            return
        try:
            await self._syncer.register(application)
        except Unreachable:
            if not self._registry.is_repeat(application):
                raise

    async def deregister_service(self, service_id: str, token: str) -> None:
        await self._require_owner(service_id, token)
        if file := self.service(service_id).file:
            raise Clash(f"the service {quoted(service_id)} is defined in {file}; remove it there")
        with self._store.promised() as registry:
            registry.remove_service(service_id)
            registry.note_act(token, wire.DEREGISTER, service_id)
        await self._push()

    async def register_check(self, definition: CheckDefinition, token: str) -> None:
        # One at a time, or a retry could be told 200 for a check that the first try then takes back.
        async with self._adding_check:
            await self._register_check(_read_with(token, definition), token)

    async def _register_check(self, definition: CheckDefinition, token: str) -> None:
        if self._holds(token, definition.service_id, definition.id) and self._registry.has_check(definition):
            return
        await self.require(token, "write", *self._guarded(definition.service_id), fresh=True)
        if definition.service_id and not self.service(definition.service_id).is_listed:
            raise Clash(f"the service {quoted(definition.service_id)} is not in the catalog")
        earlier = self._registry.checks.get(definition.id)
        with self._store.promised() as registry:
            registry.add_check(definition, token)
        try:
            await self._syncer.flush()
        except Unreachable:
            with self._store.observed() as registry:
                if registry.has_check(definition):
                    registry.remove_check(definition.id)
                    if earlier:
                        registry.put_check(earlier)
            raise
        with self._store.observed() as registry:
            registry.note_act(token, "check.register", definition.id)

    async def deregister_check(self, check_id: str, token: str) -> None:
        await self._require_owner(self.check(check_id).service_id, token, check_id)
        if file := self.check(check_id).file:
            raise Clash(f"the check {quoted(check_id)} is defined in {file}; remove it there")
        with self._store.promised() as registry:
            registry.remove_check(check_id)
            registry.note_act(token, "check.deregister", check_id)
        await self._push()

    async def update_check(self, check_id: str, status: Status, output: str, token: str) -> None:
        await self._require_owner(self.check(check_id).service_id, token, check_id)
        check = self.check(check_id)
        if check.definition.type != "ttl":
            raise Clash(f"CheckID {quoted(check_id)} does not have associated TTL: its type is {check.definition.type}")
        if not self._registry.may_run(check):
            verdict = self.service(check.service_id).verdict
            if verdict is None:
                raise Unreachable(self._link.problem or "the server has not judged this service yet")
            raise Refused(f"Permission denied: the service is not in the catalog. {verdict.reason}")
        self._runner.renew(check_id, status, output)
        if self.check(check_id).result() != check.result():
            await self._push()

    async def set_maintenance(self, service_id: str, enable: bool, reason: str, token: str) -> None:
        """With an empty service ID, for the whole host."""
        await self._require_owner(service_id, token)
        check_id = SERVICE_MAINTENANCE + service_id if service_id else NODE_MAINTENANCE
        if enable == (check_id in self._registry.checks):
            return
        with self._store.promised() as registry:
            if enable:
                title = "Service Maintenance Mode" if service_id else "Node Maintenance Mode"
                notes = clip_output(reason) or "In maintenance; no reason was given."
                registry.add_check(CheckDefinition(check_id, title, "maintenance", service_id, notes), token="")
            else:
                registry.remove_check(check_id)
            registry.note_act(token, "maintenance.begin" if enable else "maintenance.end", service_id)
        await self._push()

    def _guarded(self, service_id: str) -> tuple[str, str]:
        return ("service", self.service(service_id).service.name) if service_id else ("node", self._link.identity.host)

    def _holds(self, token: str, service_id: str, check_id: str = "") -> bool:
        """The token that registered a thing can report its health and remove it, even lapsed or with no server."""
        holder = self.service(service_id) if service_id else self._registry.checks.get(check_id)
        return holder is not None and holder.token == token != ANONYMOUS_PROOF

    async def _require_owner(self, service_id: str, token: str, check_id: str = "") -> None:
        if not self._holds(token, service_id, check_id):
            guarded = self._guarded(service_id)
            await self.require(token, "write", *guarded)
            if self._guarded(service_id) != guarded:
                raise Clash(f"the service {quoted(service_id)} was replaced meanwhile")

    async def _push(self) -> None:
        """The change holds whatever happens here. Waiting lets the caller read it back from the catalog."""
        if self._link.up.is_set():
            with contextlib.suppress(Unreachable, TimeoutError):
                await asyncio.wait_for(self._syncer.flush(), PUSH_SECONDS)
