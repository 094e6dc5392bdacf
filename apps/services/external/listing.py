"""External nodes in the slices of the catalog, and the topics that show them."""

from collections import defaultdict
from collections.abc import Iterable

from apps.core.changes import touch
from apps.core.sql import select
from apps.services.external.models import ExternalCheck, ExternalNode, ExternalService
from trimtab_agent.shared.catalog import (
    ALL_CHECKS,
    ALL_NODES,
    NODE_TOPIC,
    SERVICE_TOPIC,
    Definitions,
    ListedCheck,
    ListedNode,
    ListedService,
    Slice,
    node_topic,
    service_topic,
)


def touch_node(node: ExternalNode, *more: str) -> int:
    """A node, with its own checks, shows in the health of every service on it."""
    names = node.services.order_by().values_list("name_key", flat=True)
    return touch(ALL_NODES, ALL_CHECKS, node_topic(node.name), *map(service_topic, names), *more)


def touch_service(service: ExternalService, *more: str) -> int:
    return touch(ALL_CHECKS, node_topic(service.node.name), service_topic(service.name_key), *more)


def with_external(agents: Slice, topic: str) -> Slice:
    """Until a new agent's first report takes it over, an external node stands for the host of that name."""
    nodes = _nodes_in(topic)
    if not nodes:
        return agents
    external, taken = _slice(nodes, topic), {node.name_key for node in nodes}
    every_node = [*(node for node in agents.nodes.values() if node.name.lower() not in taken), *external.nodes.values()]
    services = [*(each for each in agents.services if each.node.lower() not in taken), *external.services]
    return Slice(
        {node.name: node for node in sorted(every_node, key=lambda node: node.name.lower())},
        tuple(sorted(services, key=lambda listed: (listed.node.lower(), listed.service.id))),
    )


def _nodes_in(topic: str) -> list[ExternalNode]:
    """Mostly there are none, and this one statement is all that they cost."""
    if topic.startswith(SERVICE_TOPIC):
        named = "id IN (SELECT node_id FROM services_externalservice WHERE name_key = %s)"
        return select(ExternalNode, f"host_id IS NULL AND {named}", topic.removeprefix(SERVICE_TOPIC))
    if topic.startswith(NODE_TOPIC):
        return select(ExternalNode, "host_id IS NULL AND name_key = %s", topic.removeprefix(NODE_TOPIC))
    return select(ExternalNode, "host_id IS NULL")


def _slice(nodes: list[ExternalNode], topic: str) -> Slice:
    services, checks = ExternalService.objects.filter(node__host=None), ExternalCheck.objects.filter(node__host=None)
    if topic.startswith(SERVICE_TOPIC):
        services = services.filter(name_key=topic.removeprefix(SERVICE_TOPIC))
        checks = checks.filter(service__in=services) | checks.filter(service=None, node__in=services.values("node"))
    elif topic.startswith(NODE_TOPIC):
        services, checks = services.filter(node__in=nodes), checks.filter(node__in=nodes)
    elif topic == ALL_NODES:
        services, checks = services.none(), checks.filter(service=None)
    by_key, owned = {node.pk: node for node in nodes}, defaultdict(list)
    for check in sorted(checks, key=lambda check: check.check_id):
        owned[check.node_id, check.service_id].append(check)
    return Slice(
        {node.name: _node(node, owned[node.pk, None]) for node in nodes},
        tuple(_service(by_key[row.node_id], row, owned[row.node_id, row.pk]) for row in services),
    )


def _node(node: ExternalNode, checks: list[ExternalCheck]) -> ListedNode:
    return ListedNode(
        *(node.name, node.node_id, node.address, node.meta, node.create_index, node.modify_index),
        checks=_results(checks),
        external=True,
        tagged_addresses=node.tagged_addresses,
        definitions=_definitions(checks),
    )


def _service(node: ExternalNode, row: ExternalService, checks: list[ExternalCheck]) -> ListedService:
    row.node = node
    return ListedService(
        *(node.name, row.service(), row.create_index, row.modify_index),
        checks=_results(checks),
        definitions=_definitions(checks),
        environment=row.environment,
    )


def _results(checks: Iterable[ExternalCheck]) -> tuple[ListedCheck, ...]:
    return tuple(ListedCheck(check.result(), check.create_index, check.modify_index) for check in checks)


def _definitions(checks: Iterable[ExternalCheck]) -> Definitions:
    return {check.check_id: check.definition for check in checks if check.definition}
