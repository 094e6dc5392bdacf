"""Reads the slice of the catalog that a topic names."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from apps.core.extensions import app_hooks
from apps.core.sql import fetch, one_of
from apps.services.external.listing import with_external
from apps.services.external.models import ExternalService
from apps.services.models import CatalogService
from trimtab_agent.shared import catalog
from trimtab_agent.shared.catalog import ListedCheck, ListedNode, ListedService, Slice
from trimtab_agent.shared.services import Check, Service

# Every change of a watched service loads a slice, so rows stay tuples, and JSON stays text for msgspec to read.
_INDEXES = "create_index, modify_index"
_NODES = f"SELECT host_id, name, node_id, address, CAST(meta AS text), {_INDEXES} FROM services_catalognode"
_LISTED = "FROM services_catalogservice WHERE NOT withdrawn"
_SERVICES = f"SELECT id, node_id, CAST(definition AS text), {_INDEXES} {_LISTED}"
_CHECK = f"SELECT node_id, service_id, {_INDEXES}, check_id, name, type, status, output, notes"
_CHECKS = f"{_CHECK}, FALSE FROM services_catalogcheck"
# Only a node's slice says which checks have not been probed. No read shows that, but an alias must know.
_CHECKS_OF_NODE = f"{_CHECK}, awaited FROM services_catalogcheck"
_Rows = Iterable[Any]


def load_slice(topic: str) -> Slice:
    if topic.startswith((catalog.SERVICE_TOPIC, catalog.NODE_TOPIC)) or topic in (
        catalog.ALL_CHECKS,
        catalog.ALL_NODES,
    ):
        return with_external(_of_agents(topic), topic)
    for start, load in (each for hooks in app_hooks() for each in hooks.catalog_slices.items()):
        if topic.startswith(start):
            return load(topic.removeprefix(start))
    return _names_and_tags() if topic == catalog.ALL_SERVICES else Slice()


def _of_agents(topic: str) -> Slice:
    if topic.startswith(catalog.SERVICE_TOPIC):
        name, named = topic.removeprefix(catalog.SERVICE_TOPIC), f"{_LISTED} AND name_key = %s"
        checks = fetch(f"{_CHECKS} WHERE service_id IS NULL AND node_id IN (SELECT node_id {named})", name)
        checks += fetch(f"{_CHECKS} WHERE service_id IN (SELECT id {named})", name)
        nodes = fetch(f"{_NODES} WHERE host_id IN (SELECT node_id {named})", name)
        return _slice(nodes, fetch(f"{_SERVICES} AND name_key = %s", name), checks)
    if topic.startswith(catalog.NODE_TOPIC):
        nodes = fetch(f"{_NODES} WHERE name_key = %s", topic.removeprefix(catalog.NODE_TOPIC))
        on_it, keys = f"node_id IN {one_of(nodes)}", [row[0] for row in nodes]
        checks = fetch(f"{_CHECKS_OF_NODE} WHERE {on_it}", *keys)
        return _slice(nodes, fetch(f"{_SERVICES} AND {on_it}", *keys), checks)
    if topic == catalog.ALL_CHECKS:
        return _slice(fetch(_NODES), fetch(_SERVICES), fetch(_CHECKS))
    return _slice(fetch(_NODES), (), fetch(f"{_CHECKS} WHERE service_id IS NULL"))


def _slice(nodes: _Rows, services: _Rows, check_rows: _Rows) -> Slice:
    """All is sorted here, because the two databases order text differently."""
    checks: dict[tuple[int, int | None], list[ListedCheck]] = defaultdict(list)
    for node, service, created, modified, *result in sorted(check_rows, key=lambda row: row[4]):
        check_id, name, kind, status, output, notes, awaited = result
        check = Check(check_id, name, kind, status, output, notes, awaited=bool(awaited))
        checks[node, service].append(ListedCheck(check, created, modified))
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
    listed = CatalogService.objects.filter(withdrawn=False), ExternalService.objects.filter(node__host=None).order_by()
    for definition in (each for rows in listed for each in rows.values_list("definition", flat=True)):
        tags[definition["name"]].update(definition.get("tags", ()))
    return Slice(tags={name: tuple(sorted(each)) for name, each in sorted(tags.items())})
