"""Registers and removes external nodes, with their services and checks.

`rights` are those of the caller's token, and count as in Consul. Without them, the actor's role decides.
"""

from typing import Any

from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from apps.agents.models import Host
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict, Forbidden, Refusal
from apps.services.catalog import as_json
from apps.services.external.bodies import Deregistration, RegisteredCheck, Registration
from apps.services.external.listing import touch_node, touch_service
from apps.services.external.models import ExternalCheck, ExternalNode, ExternalService
from trimtab_agent.shared.acl import Rights, Rule, denial
from trimtab_agent.shared.catalog import ALL_SERVICES
from trimtab_agent.shared.services import MAX_CHECKS_PER_SERVICE, MAX_SERVICES_PER_HOST, Service
from trimtab_agent.shared.text import quoted

_ALL_RIGHTS = Rights(Rule(resource, "", True, "write") for resource in ("node", "service"))


class Unknown(Refusal):
    status = 404


@writing()
@transaction.atomic  # a refusal undoes it all, also within a larger write
def register(registration: Registration, *, actor: Actor, rights: Rights | None = None) -> bool:
    """Adds or replaces what is named, and leaves the rest of the node. Returns whether the catalog changed."""
    if rights is None:
        actor.require(Role.ADMIN)
    writer = _Writer(registration.node, actor, _ALL_RIGHTS if rights is None else rights)
    writer.put_node(registration)
    if registration.service:
        writer.put_service(registration.service)
    writer.put_checks(registration.checks)
    return writer.is_changed


@writing()
def deregister(named: Deregistration, *, actor: Actor, rights: Rights) -> None:
    """What is not there is gone already, but only a token that may write the node is told so."""
    node = ExternalNode.objects.filter(name_key=named.node.lower()).first()
    part = _part_of(node, named) if node else None
    if not rights.may_write("node", named.node):
        if part is None and (named.service_id or named.check_id):
            what = f"service {quoted(named.service_id)}" if named.service_id else f"check {quoted(named.check_id)}"
            raise Unknown(f"Unknown {what} on the external node {quoted(named.node)}")
        _require_owner(rights, named.node, part.service if isinstance(part, ExternalCheck) else part)
    if node is None or (node.host_id and part is None and (named.service_id or named.check_id)):
        _refuse_agents_host(named.node)
    elif isinstance(part, ExternalService):
        audit.record(actor, "external-service.deregister", part.service_id, host=node.name)
        touch_service(part, ALL_SERVICES)
        part.delete()
    elif isinstance(part, ExternalCheck):
        audit.record(actor, "external-check.deregister", part.check_id, host=node.name, status=part.status)
        _touch_owner(node, part.service)
        part.delete()
    elif not (named.service_id or named.check_id):
        _remove(node, actor)


@writing()
def remove(node: ExternalNode, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    _remove(node, actor)


def _remove(node: ExternalNode, actor: Actor) -> None:
    services = list(node.services.values_list("service_id", flat=True))
    audit.record(actor, "external-node.deregister", node, host=node.name, address=node.address, services=services)
    touch_node(node, ALL_SERVICES)
    node.delete()


def _part_of(node: ExternalNode, named: Deregistration) -> ExternalService | ExternalCheck | None:
    if named.service_id:
        return node.services.filter(service_id=named.service_id).first()
    return node.checks.filter(check_id=named.check_id).first()


def _require(rights: Rights, resource: str, name: str) -> None:
    if not rights.may_write(resource, name):
        raise Forbidden(denial(resource, "write", name))


def _require_owner(rights: Rights, node: str, service: ExternalService | None) -> None:
    _require(rights, *(("service", service.name) if service else ("node", node)))


def _touch_owner(node: ExternalNode, service: ExternalService | None) -> int:
    return touch_service(service) if service else touch_node(node)


def _refuse_agents_host(name: str) -> None:
    if (host := Host.objects.known_as(name)) and not host.is_only_watched():
        raise Forbidden(
            f"Permission denied: the host {host} has an agent, and only that writes its part of the catalog. Use "
            "/v1/agent/service/register or /v1/agent/service/deregister there, or evict the service in the console."
        )


def _assign(row: object, wanted: dict[str, Any]) -> dict[str, Any]:
    """Returns what that changed, as the audit log has it."""
    changes = _differences({name: getattr(row, name) for name in wanted}, wanted)
    for name, value in wanted.items():
        setattr(row, name, value)
    return changes


def _differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    pairs = ((name, before.get(name), after.get(name)) for name in {**before, **after})
    return {name: {"from": old, "to": new} if old else new for name, old, new in pairs if (old or new) and old != new}


class _Writer:
    def __init__(self, name: str, actor: Actor, rights: Rights) -> None:
        self._actor, self._rights, self._now = actor, rights, timezone.now()
        self._node = ExternalNode.objects.listed().filter(name_key=name.lower()).first() or ExternalNode()
        self.is_changed = False

    def put_node(self, given: Registration) -> None:
        node, is_new = self._node, self._node.pk is None
        wanted = {name: getattr(given, name) for name in ("address", "node_id", "tagged_addresses", "meta")}
        is_described = is_new or not given.skip_node_update
        changes = _assign(node, {"name": given.node, **wanted}) if is_described else {}
        if changes:
            _require(self._rights, "node", given.node)
        if changes or (is_described and self._may_deploy()):
            changes |= _assign(node, {"deployed": self._may_deploy()})
        _refuse_agents_host(given.node)
        if is_new:
            ExternalNode.objects.filter(name_key=given.node.lower()).delete()  # what a retired host left behind
            node.name_key, node.create_index = given.node.lower(), touch()
        node.modify_index = touch() if changes else node.modify_index
        if given.service or given.checks or self._rights.may_write("node", given.node):  # else it has shown no right
            node.registered_at, node.registered_by = self._now, self._actor.name
        if "node_id" in changes and node.node_id:
            self._refuse_taken_id()
        node.save()
        if changes:
            touch_node(node)
            self._record("external-node.register", node, {key: changes[key] for key in changes if key != "name"})

    def _refuse_taken_id(self) -> None:
        """Consul would delete the other node, with all its services."""
        if ExternalNode.objects.listed().filter(node_id=self._node.node_id).exists():
            raise Conflict(f"The ID {self._node.node_id} belongs to another external node. Deregister that first.")

    def _may_deploy(self) -> bool:
        return self._actor.has(Role.ADMIN) or self._node.environment.lower() in map(str.lower, self._actor.deploys)

    def put_service(self, service: Service) -> None:
        _require(self._rights, "service", service.name)
        row = self._node.services.filter(service_id=service.id).first()
        if row:
            _require(self._rights, "service", row.name)
        elif self._node.services.count() >= MAX_SERVICES_PER_HOST:
            raise Refusal(f"A node can have at most {MAX_SERVICES_PER_HOST} services.")
        definition: Any = as_json(service)
        deployed_to = self._node.environment.lower() if self._may_deploy() else ""
        if row and row.definition == definition and deployed_to in ("", row.deployed_to):
            return
        if row:
            touch_service(row)  # under its old name
        row = row or ExternalService(node=self._node, service_id=service.id, definition={}, create_index=touch())
        changes = _differences(row.definition, definition) | _assign(row, {"deployed_to": deployed_to})
        row.definition, row.name_key = definition, service.name.lower()
        row.modify_index = touch_service(row, ALL_SERVICES)
        row.save()
        self._record("external-service.register", service.id, changes)

    def put_checks(self, checks: tuple[RegisteredCheck, ...]) -> None:
        if not checks:
            return
        if len(checks) > 2 * MAX_CHECKS_PER_SERVICE:
            raise Refusal(f"One call can register at most {2 * MAX_CHECKS_PER_SERVICE} checks.")
        named = self._node.services.filter(service_id__in={check.service_id for check in checks})
        services = {row.service_id: row for row in named}
        stored = self._node.checks.filter(check_id__in=[check.result.id for check in checks]).select_related("service")
        rows = {row.check_id: row for row in stored}
        for check in checks:
            if check.service_id and check.service_id not in services:
                raise Refusal(f"Unknown service {quoted(check.service_id)} for the check {quoted(check.result.id)}")
            self._put_check(check, services.get(check.service_id), rows.get(check.result.id))
        counts = self._node.checks.order_by().values("service").annotate(count=Count("pk"))
        if len(rows) < len(checks) and counts.filter(count__gt=MAX_CHECKS_PER_SERVICE).exists():
            raise Refusal(f"A node, and each of its services, can have at most {MAX_CHECKS_PER_SERVICE} checks.")

    def _put_check(self, given: RegisteredCheck, service: ExternalService | None, row: ExternalCheck | None) -> None:
        """Neither output nor definition goes in the audit log: one changes all the time, and both can hold secrets."""
        _require_owner(self._rights, self._node.name, service)
        if row and row.service != service:
            _require_owner(self._rights, self._node.name, row.service)
            _touch_owner(self._node, row.service)
        row = row or ExternalCheck(node=self._node, check_id=given.result.id, create_index=touch())
        changes = _differences({"service": row.service and row.service.service_id}, {"service": given.service_id})
        changes |= _assign(row, {name: getattr(given.result, name) for name in ("name", "type", "status", "notes")})
        changes |= {"definition": "changed"} if row.definition != given.definition else {}
        if changes or row.output != given.result.output:
            row.service, row.definition, row.output = service, given.definition, given.result.output
            row.modify_index, self.is_changed = _touch_owner(self._node, service), True
        row.registered_at = self._now
        row.save()
        if changes:
            self._record("external-check.register", row.check_id, changes)

    def _record(self, action: str, target: object, changes: dict[str, Any]) -> None:
        audit.entry(self._actor, action, target, self._node.name, changes).save()
        self.is_changed = True
