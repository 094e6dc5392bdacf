"""External nodes, each whole with its services and checks. A check's output is copied, and not compared."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace

from apps.agents.models import Host
from apps.consul_import.kinds.base import Copier, as_fields, digest
from apps.core.errors import Conflict
from apps.services.external import actions
from apps.services.external.bodies import Deregistration, RegisteredCheck, Registration, read_registration
from apps.services.external.models import ExternalNode
from trimtab_agent.shared.acl import Rights, Rule
from trimtab_agent.shared.consul_import import Node
from trimtab_agent.shared.services import Service
from trimtab_agent.shared.tree import BadInput

_OF_THE_NODE = ("Node", "ID", "Address", "TaggedAddresses")


class Nodes(Copier):
    shape = Node
    at_once = 5

    def marks(self, ids: Collection[str]) -> dict[str, str]:
        names = {id.lower(): id for id in ids}
        found = {}
        for row in ExternalNode.objects.listed().whole().filter(name_key__in=names):
            services = {each.pk: each.service() for each in row.services.all()}
            checks = (
                RegisteredCheck(each.result(), services[each.service_id].id if each.service_id else "", each.definition)
                for each in row.checks.all()
            )
            found[names[row.name_key]] = _mark(row, services.values(), checks)
        return found

    def mark(self, thing: Node) -> str:
        try:
            calls = _registrations(thing)
        except BadInput:
            return digest(thing)  # and `check` refuses it
        checks = (check for call in calls for check in call.checks)
        return _mark(calls[0], (call.service for call in calls if call.service), checks)

    def check(self, thing: Node) -> None:
        host = Host.objects.known_as(_registrations(thing)[0].node)
        if host and not host.is_only_watched():
            raise Conflict("It has a Trimtab agent now, which alone writes its part of the catalog.")

    def put(self, id: str, thing: Node) -> None:
        calls = _registrations(thing)
        if row := ExternalNode.objects.listed().filter(name_key=id.lower()).first():
            self._drop_the_rest(row, calls)
        for call in calls:
            actions.register(call, actor=self.actor)

    def _drop_the_rest(self, row: ExternalNode, calls: list[Registration]) -> None:
        checks = row.checks.exclude(check_id__in=[check.result.id for call in calls for check in call.checks])
        services = row.services.exclude(service_id__in=[call.service.id for call in calls if call.service])
        rest = [Deregistration(row.name, check_id=each.check_id) for each in checks]
        rest += [Deregistration(row.name, service_id=each.service_id) for each in services]
        for named in rest:
            actions.deregister(named, actor=self.actor, rights=Rights([Rule("node", row.name, False, "write")]))

    def delete(self, id: str) -> None:
        actions.remove(ExternalNode.objects.get(name_key=id.lower()), actor=self.actor)


def _registrations(thing: Node) -> list[Registration]:
    """One for the node and its own checks, and one for each service."""
    node = {name: thing.node.get(name) for name in _OF_THE_NODE} | {"NodeMeta": thing.node.get("Meta")}
    checks: dict[str, list[Any]] = {}
    for check in thing.checks:
        checks.setdefault(str(check.get("ServiceID") or ""), []).append(check)
    bodies = [node | {"Checks": checks.get("")}]
    bodies += [node | {"Service": each, "Checks": checks.get(str(each.get("ID")))} for each in thing.services]
    return [read_registration(as_fields(body)) for body in bodies]


def _mark(node: Registration | ExternalNode, services: Iterable[Service], checks: Iterable[RegisteredCheck]) -> str:
    parts = [*services, *((replace(each.result, output=""), each.service_id, each.definition) for each in checks)]
    return digest((node.node_id, node.address, node.tagged_addresses, node.meta, sorted(map(digest, parts))))
