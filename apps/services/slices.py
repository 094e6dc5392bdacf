"""Reads the slice of the catalog that a topic names."""

from collections import defaultdict

from django.db.models import Q, QuerySet

from apps.services.models import CatalogCheck, CatalogNode, CatalogService
from trimtab_agent.shared import catalog
from trimtab_agent.shared.catalog import ListedCheck, ListedNode, ListedService, Slice


def load_slice(topic: str) -> Slice:
    nodes, services = CatalogNode.objects.all(), CatalogService.objects.all()
    if topic.startswith(catalog.SERVICE_TOPIC):
        services = services.filter(name_key=topic.removeprefix(catalog.SERVICE_TOPIC))
        return _slice(nodes.filter(pk__in=services.values("node")), services)
    if topic.startswith(catalog.NODE_TOPIC):
        nodes = nodes.filter(name_key=topic.removeprefix(catalog.NODE_TOPIC))
        return _slice(nodes, services.filter(node__in=nodes))
    if topic == catalog.ALL_CHECKS:
        return _slice(nodes, services)
    if topic == catalog.ALL_NODES:
        return _slice(nodes, services.none())
    return _names_and_tags() if topic == catalog.ALL_SERVICES else Slice()


def _slice(nodes: QuerySet[CatalogNode], services: QuerySet[CatalogService]) -> Slice:
    checks: dict[tuple[int, int | None], list[ListedCheck]] = defaultdict(list)
    rows = CatalogCheck.objects.filter(Q(node__in=nodes, service=None) | Q(service__in=services))
    for row in sorted(rows, key=lambda check: check.check_id):
        checks[row.node_id, row.service_id].append(ListedCheck(row.result(), row.create_index, row.modify_index))
    listed_nodes = {
        node.pk: ListedNode(
            node.name,
            node.node_id,
            node.address,
            node.meta,
            node.create_index,
            node.modify_index,
            tuple(checks[node.pk, None]),
        )
        for node in sorted(nodes, key=lambda node: node.name_key)
    }
    listed_services = [
        ListedService(
            listed_nodes[row.node_id].name,
            row.service(),
            row.create_index,
            row.modify_index,
            tuple(checks[row.node_id, row.pk]),
        )
        for row in services
    ]
    # Sorted here, because the two databases order text differently.
    listed_services.sort(key=lambda listed: (listed.node.lower(), listed.service.id))
    return Slice({node.name: node for node in listed_nodes.values()}, tuple(listed_services))


def _names_and_tags() -> Slice:
    tags: dict[str, set[str]] = defaultdict(set)
    for definition in CatalogService.objects.values_list("definition", flat=True):
        tags[definition["name"]].update(definition.get("tags", ()))
    return Slice(tags={name: tuple(sorted(each)) for name, each in sorted(tags.items())})
