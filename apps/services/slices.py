"""Reads the slice of the catalog that a topic names."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from apps.services.models import CatalogCheck, CatalogNode, CatalogService
from trimtab_agent.shared import catalog
from trimtab_agent.shared.catalog import ListedCheck, ListedNode, ListedService, Slice
from trimtab_agent.shared.services import Check, Service

# Every change of a watched service loads a slice, so rows stay tuples, and JSON stays text for msgspec to read.
_INDEXES = ("create_index", "modify_index")
_Rows = Iterable[Any]
_listed = CatalogService.objects.filter(withdrawn=False)


def _nodes(**where: object) -> QuerySet[CatalogNode, Any]:
    meta = Cast("meta", TextField())
    return CatalogNode.objects.filter(**where).values_list("pk", "name", "node_id", "address", meta, *_INDEXES)


def _services(**where: object) -> QuerySet[CatalogService, Any]:
    return _listed.filter(**where).values_list("pk", "node", Cast("definition", TextField()), *_INDEXES)


def _checks(**where: object) -> QuerySet[CatalogCheck, Any]:
    result = ("check_id", "name", "type", "status", "output", "notes")
    return CatalogCheck.objects.filter(**where).values_list("node", "service", *_INDEXES, *result)


def load_slice(topic: str) -> Slice:
    if topic.startswith(catalog.SERVICE_TOPIC):
        services = _services(name_key=topic.removeprefix(catalog.SERVICE_TOPIC))
        keys, nodes = [row[0] for row in services], [row[1] for row in services]
        checks = [*_checks(node__in=nodes, service=None), *_checks(service__in=keys)]
        return _slice(_nodes(pk__in=nodes), services, checks)
    if topic.startswith(catalog.NODE_TOPIC):
        name = topic.removeprefix(catalog.NODE_TOPIC)
        return _slice(_nodes(name_key=name), _services(node__name_key=name), _checks(node__name_key=name))
    if topic == catalog.ALL_CHECKS:
        return _slice(_nodes(), _services(), _checks())
    if topic == catalog.ALL_NODES:
        return _slice(_nodes(), (), _checks(service=None))
    return _names_and_tags() if topic == catalog.ALL_SERVICES else Slice()


def _slice(nodes: _Rows, services: _Rows, check_rows: _Rows) -> Slice:
    """All is sorted here, because the two databases order text differently."""
    checks: dict[tuple[int, int | None], list[ListedCheck]] = defaultdict(list)
    for node, service, created, modified, *result in sorted(check_rows, key=lambda row: row[4]):
        checks[node, service].append(ListedCheck(Check(*result), created, modified))
    listed_nodes = {
        key: ListedNode(name, node_id, address, msgspec.json.decode(meta), created, modified, tuple(checks[key, None]))
        for key, name, node_id, address, meta, created, modified in sorted(nodes, key=lambda row: row[1].lower())
    }
    listed_services = [
        ListedService(
            listed_nodes[node].name,
            msgspec.json.decode(definition, type=Service),
            created,
            modified,
            tuple(checks[node, key]),
        )
        for key, node, definition, created, modified in services
    ]
    listed_services.sort(key=lambda listed: (listed.node.lower(), listed.service.id))
    return Slice({node.name: node for node in listed_nodes.values()}, tuple(listed_services))


def _names_and_tags() -> Slice:
    tags: dict[str, set[str]] = defaultdict(set)
    for definition in _listed.values_list("definition", flat=True):
        tags[definition["name"]].update(definition.get("tags", ()))
    return Slice(tags={name: tuple(sorted(each)) for name, each in sorted(tags.items())})
