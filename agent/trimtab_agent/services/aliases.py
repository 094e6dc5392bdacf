"""Alias checks, which take their status from another service or host.

Their output names the check that decided, but never repeats its output, which other readers may not see.
An alias reads only what its token may. The exception is a file's alias on its own host, whose author owns both.
"""

import asyncio
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.link import Link
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.ledger import Refused
from trimtab_agent.services.probes import Result
from trimtab_agent.services.store import Store
from trimtab_agent.shared.acl import Rights, right
from trimtab_agent.shared.catalog import Slice, node_topic
from trimtab_agent.shared.credentials import ANONYMOUS_PROOF
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import STATUSES, Check
from trimtab_agent.shared.text import quoted

_UNNAMED = ""  # in place of the ID of a check that counts, but that the token may not read
_OUT_OF_CONTACT = "No recent result: the server is away or blind, so this alias cannot read its target."


class NoEvidence(Exception):
    """Nothing recent says how the aliased service or host is."""


class OutOfContact(NoEvidence):
    """Only the server could say."""


class _Broken(Exception):
    """The alias leads nowhere."""


class Aliases:
    def __init__(self, store: Store, copy: CatalogCopy, link: Link, files_token: str) -> None:
        """`files_token` is the proof of the token for files that name none."""
        self._store = store
        self._registry = store.registry
        self._copy = copy
        self._link = link
        self._files_token = files_token

    def next_change(self, alias: CheckDefinition) -> asyncio.Event:
        return self._store.changed if self._is_local(alias) else self._copy.changed

    async def result(self, alias: CheckDefinition) -> Result:
        """Raises NoEvidence."""
        try:
            checks = await (self._local_checks(alias) if self._is_local(alias) else self._remote_checks(alias))
        except (_Broken, Refused) as error:
            return Result("critical", f"{_title(alias)}: {error}")
        except Unreachable:
            raise OutOfContact(_OUT_OF_CONTACT) from None
        return _judged(alias, checks)

    def _is_local(self, alias: CheckDefinition) -> bool:
        return alias.type == "alias" and alias.alias_node.lower() in ("", self._link.identity.host.lower())

    async def _local_checks(self, alias: CheckDefinition) -> list[Check]:
        """The host's own local aliases are left out, and a ring is refused, or an alias could live on its own word."""
        shows_host = True
        if not self._registry.checks[alias.id].file:
            rights = await self._copy.rights(self._reader(alias))
            self._require_target(alias, rights)
            shows_host = rights.may_read("node", self._link.identity.host)
        of_host = self._registry.checks_of("").values()
        checks = [held.result() for held in of_host if not self._is_local(held.definition)]
        return [*(each if shows_host else replace(each, id=_UNNAMED) for each in checks), *self._checks_behind(alias)]

    def _require_target(self, alias: CheckDefinition, rights: Rights) -> None:
        """A service that is hidden from the token looks like one that is not there."""
        if not alias.alias_service:
            _require_node(alias, rights)
            return
        held = self._registry.services.get(alias.alias_service)
        if held is None or not rights.may_read("service", held.service.name):
            raise _Broken("this host has no service with this ID, or the token lacks service:read on it")

    def _checks_behind(self, alias: CheckDefinition) -> Iterator[Check]:
        waiting, seen = [alias.alias_service], {"", alias.alias_service}
        while waiting and (service_id := waiting.pop()):
            if service_id == alias.service_id:
                raise _Broken("it leads back to its own service; remove one alias of the ring")
            if (service := self._registry.services.get(service_id)) is None:
                raise _Broken(f"this host has no service with the ID {quoted(service_id)}")
            if not service.is_listed:
                raise _Broken(f"the service {quoted(service_id)} is not in the catalog, so its checks do not run")
            for held in self._registry.checks_of(service_id).values():
                yield held.result()
                if self._is_local(held.definition) and (further := held.definition.alias_service) not in seen:
                    seen.add(further)
                    waiting.append(further)

    async def _remote_checks(self, alias: CheckDefinition) -> list[Check]:
        if self._copy.age() is not None or self._link.doubted_since is not None:
            raise OutOfContact(_OUT_OF_CONTACT)
        rights, held = await self._copy.read(self._reader(alias), node_topic(alias.alias_node), 0, fresh=False)
        return _listed_checks(alias, held.slice, rights)

    def _reader(self, alias: CheckDefinition) -> str:
        held = self._registry.checks[alias.id]
        owner = self._registry.services[alias.service_id] if alias.service_id else held
        token = alias.reader or owner.token or ANONYMOUS_PROOF
        return self._files_token if held.file and token == ANONYMOUS_PROOF else token


def _require_node(alias: CheckDefinition, rights: Rights) -> None:
    if not rights.may_read("node", alias.alias_node):
        raise _Broken(f"the token lacks {right('node', 'read', alias.alias_node)}")


def _listed_checks(alias: CheckDefinition, of_node: Slice, rights: Rights) -> list[Check]:
    """What the catalog has on the alias's target, as far as its token may read."""
    _require_node(alias, rights)
    visible = of_node.visible_to([rights])
    if not visible.nodes:
        raise _Broken("the catalog has no such node")
    services = [each for each in visible.services if each.service.id == alias.alias_service]
    if alias.alias_service and not services:
        raise _Broken("that node lists no service with this ID, or the token lacks service:read on it")
    checks = [listed.check for node in visible.nodes.values() for listed in node.checks]
    checks += [listed.check for service in services for listed in service.checks]
    if not checks:
        raise _Broken("it has no agent and no check, so nothing shows that it is well")
    # Bad news counts unprobed, or aliases on two hosts that follow each other would wait in silence for good.
    return [replace(check, awaited=False) if check.status == "critical" else check for check in checks]


def _judged(alias: CheckDefinition, checks: Iterable[Check]) -> Result:
    """A check that has not been probed yet says nothing, so only a critical one can decide without it."""
    checks = sorted(checks, key=lambda check: (-STATUSES.index(check.status), check.id))
    deciding = next((check for check in checks if not check.awaited), None)
    if any(check.awaited for check in checks) and not (deciding and deciding.status == "critical"):
        raise NoEvidence("No recent result: a check of the aliased service or host has none.")
    if deciding is None or deciding.status == "passing":
        return Result("passing", f"{_title(alias)}: {'all checks pass' if checks else 'it is here, and has no checks'}")
    which = "a check of the host" if deciding.id == _UNNAMED else f"the check {quoted(deciding.id)}"
    return Result(deciding.status, f"{_title(alias)}: {which} is {deciding.status}")


def _title(alias: CheckDefinition) -> str:
    return "Alias of " + " on ".join(map(quoted, filter(None, (alias.alias_service, alias.alias_node))))
