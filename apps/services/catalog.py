"""The only writer of the catalog. It is told how hosts' parts should be, and writes just what differs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import msgspec
from django.utils import timezone
from msgspec.structs import replace

from apps.agents.models import Host
from apps.core import clocks
from apps.core.changes import touch
from apps.core.sql import one_of, select, select_in
from apps.core.unsaved import Unsaved
from apps.services.models import CatalogCheck, CatalogNode, CatalogService, CheckChange, Removal
from apps.services.rows import rows_of
from trimtab_agent.shared.addresses import is_loopback, join_address, split_address
from trimtab_agent.shared.catalog import ALL_CHECKS, ALL_NODES, ALL_SERVICES, node_topic, service_topic
from trimtab_agent.shared.services import Check, Service, ServiceReport, is_maintenance

_Checks = dict[tuple[int, int | None], dict[str, CatalogCheck]]  # by the keys of node and service


def as_json(value: object) -> object:
    """As it will read back from a JSON column, so that the two can be compared."""
    return msgspec.json.decode(msgspec.json.encode(value))


class Listing(NamedTuple):
    """How a host's part should be."""

    host: Host
    node_id: str
    node_checks: Iterable[Check]
    services: Mapping[str, ServiceReport]
    only: Collection[str] | None = None  # if given, services under other IDs are left as they are


def list_hosts(listings: Sequence[Listing]) -> None:
    hosts = [listing.host.pk for listing in listings]
    nodes = {node.pk: node for node in select_in(CatalogNode, "host_id", hosts)}
    services = rows_of(CatalogService, "node_id", {listing.host.pk: listing.only for listing in listings})
    keys = [row.pk for rows in services.values() for row in rows.values()]
    checks: _Checks = defaultdict(dict)
    for check in select(CatalogCheck, f"node_id IN {one_of(hosts)} AND service_id IS NULL", *hosts):
        checks[check.node_id, None][check.check_id] = check
    for check in select_in(CatalogCheck, "service_id", keys):
        checks[check.node_id, check.service_id][check.check_id] = check

    unsaved, listened = Unsaved(CatalogNode, CatalogService, CatalogCheck, CheckChange, Removal), cache(clocks.listened)
    for listing in listings:
        key = listing.host.pk
        _Writer(listing, nodes.get(key), services[key], checks, unsaved, listened).put_all()
    unsaved.write()


def unlist_host(host: Host) -> None:
    if node := CatalogNode.objects.filter(host=host).first():
        touch(ALL_SERVICES, ALL_CHECKS, *_topics_showing(node))
        node.delete()


def _topics_showing(node: CatalogNode) -> list[str]:
    return [ALL_NODES, node_topic(node.name), *map(service_topic, node.services.values_list("name_key", flat=True))]


class _Writer:
    def __init__(
        self,
        listing: Listing,
        node: CatalogNode | None,
        services: dict[str, CatalogService],
        checks: _Checks,
        unsaved: Unsaved,
        listened: Callable[[], float],
    ) -> None:
        self._listing, self._host = listing, listing.host
        self._listed, self._checks = services, checks
        self._unsaved, self._listened, self._now = unsaved, listened, timezone.now()
        self._node = node or CatalogNode(
            host=self._host, name=self._host.name, name_key=self._host.name.lower(), create_index=touch()
        )

    @cached_property
    def _showing_node(self) -> list[str]:
        """Services that come or go in this write move their topics themselves."""
        if self._listing.only is not None:
            return _topics_showing(self._node)
        return [ALL_NODES, node_topic(self._node.name), *(service_topic(row.name_key) for row in self._listed.values())]

    def put_all(self) -> None:
        self._put_node()
        self._put_checks(None, self._listing.node_checks, "")
        for service_id in self._listed.keys() - self._listing.services.keys():
            self._touch(self._listed[service_id], ALL_SERVICES)
            self._unsaved.delete(self._listed[service_id])
        for report in self._listing.services.values():
            own_endpoint = join_address(report.service.address or "localhost", report.service.port)
            self._put_checks(self._put_service(report.service, report.withdrawn), report.checks, own_endpoint)

    def _put_node(self) -> None:
        node, host = self._node, self._host
        wanted = self._listing.node_id, host.address, {"environment": host.environment.name}
        if (node.node_id, node.address, node.meta) != wanted:
            node.node_id, node.address, node.meta = wanted
            node.modify_index = self._touch(None)
            self._unsaved.save(node)

    def _put_service(self, service: Service, withdrawn: bool) -> CatalogService:
        row, wanted = self._listed.get(service.id), (as_json(service), service.name.lower(), withdrawn)
        if row is None or (row.definition, row.name_key, row.withdrawn) != wanted:
            if row:
                self._touch(row)  # under its old name
            row = row or CatalogService(node=self._node, service_id=service.id, create_index=touch())
            row.definition, row.name_key, row.withdrawn = wanted
            row.modify_index = self._touch(row, ALL_SERVICES)
            self._unsaved.save(row)
        return row

    def _put_checks(self, service: CatalogService | None, checks: Iterable[Check], own_endpoint: str) -> None:
        """A check that probes no port is taken to depend on its service's."""
        is_new = service is not None and service.pk is None
        rows = {} if is_new else self._checks[self._host.pk, service.pk if service else None]
        wanted = {check.id: check for check in checks}
        for check_id in rows.keys() - wanted.keys():
            self._remove_check(service, rows[check_id])
        for check in wanted.values():
            row = rows.get(check.id) or CatalogCheck(node=self._node, service=service, check_id=check.id)
            unlisted = check.awaited, self._endpoint(check.endpoint or own_endpoint)  # what no read shows
            differs = (row.awaited, row.endpoint) != unlisted
            if row.pk and row.awaited != check.awaited:
                touch(node_topic(self._node.name))  # aliases on other hosts follow it
            row.awaited, row.endpoint = unlisted
            if row.pk and row.result() == replace(check, awaited=False, endpoint=""):
                if differs:
                    self._unsaved.save(row)
                continue
            if row.status != check.status:
                self._note_change(service, row.status, check)
                row.status, row.status_since, row.status_began = check.status, self._now, self._listened()
            row.name, row.type, row.output, row.notes = check.name, check.type, check.output, check.notes
            row.modify_index = self._touch(service)
            row.create_index = row.create_index or row.modify_index
            self._unsaved.save(row)

    def _endpoint(self, address: str) -> str:
        """All names for the host itself come to the same."""
        try:
            name, port = split_address(address)
        except ValueError:
            return ""
        is_own = is_loopback(name) or name.lower() in (self._host.address, self._node.name_key)
        return "" if not port else f"port {port}" if is_own else join_address(name.lower(), port)

    def _remove_check(self, service: CatalogService | None, row: CatalogCheck) -> None:
        if row.status == "critical" and not is_maintenance(row.check_id):
            owner = {"service_id": service.service_id, "name_key": service.name_key} if service else {}
            self._unsaved.save(Removal(host=self._host, check_id=row.check_id, **owner))
        self._touch(service)
        self._unsaved.delete(row)

    def _note_change(self, service: CatalogService | None, previous: str, check: Check) -> None:
        change = CheckChange(host=self._host, at=self._now, check_id=check.id, previous=previous, status=check.status)
        change.service_id, change.output = service.service_id if service else "", check.output
        self._unsaved.save(change)

    def _touch(self, service: CatalogService | None, *more: str) -> int:
        """A node's check shows in the health of every service on it."""
        showing = [service_topic(service.name_key)] if service else self._showing_node
        return touch(ALL_CHECKS, node_topic(self._node.name), *showing, *more)
