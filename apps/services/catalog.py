"""The only writer of the catalog. It is told how a host's part should be, and writes just what differs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import msgspec
from django.utils import timezone
from msgspec.structs import replace

from apps.agents.models import Host
from apps.core import clocks
from apps.core.changes import touch
from apps.core.sql import one_of, select
from apps.services.models import CatalogCheck, CatalogNode, CatalogService, CheckChange, Removal
from trimtab_agent.shared.addresses import is_loopback, join_address, split_address
from trimtab_agent.shared.catalog import ALL_CHECKS, ALL_NODES, ALL_SERVICES, node_topic, service_topic
from trimtab_agent.shared.services import Check, Service, ServiceReport, is_maintenance


def as_json(value: object) -> object:
    """As it will read back from a JSON column, so that the two can be compared."""
    return msgspec.json.decode(msgspec.json.encode(value))


def list_host(
    host: Host,
    node_id: str,
    node_checks: Iterable[Check],
    services: Mapping[str, ServiceReport],
    only: Collection[str] | None = None,
) -> None:
    """With `only`, services under other IDs are left as they are."""
    writer = _Writer(host, node_id, only)
    writer.put_checks(None, node_checks, "")
    for service_id in writer.listed.keys() - services.keys():
        writer.remove_service(service_id)
    writer.put_services(services.values())
    writer.finish()


def unlist_host(host: Host) -> None:
    if node := CatalogNode.objects.filter(host=host).first():
        touch(ALL_SERVICES, ALL_CHECKS, *_topics_showing(node))
        node.delete()


def _topics_showing(node: CatalogNode) -> list[str]:
    return [ALL_NODES, node_topic(node.name), *map(service_topic, node.services.values_list("name_key", flat=True))]


class _Writer:
    def __init__(self, host: Host, node_id: str, only: Collection[str] | None) -> None:
        self._host = host
        self._now = timezone.now()
        self._history: list[CheckChange] = []
        self._new_checks: list[CatalogCheck] = []
        self._node = self._put_node(node_id)
        among = "" if only is None else f" AND service_id IN {one_of(only)}"
        services = select(CatalogService, f"node_id = %s{among}", host.pk, *only or ())
        self.listed = {row.service_id: row for row in services}
        checks = select(CatalogCheck, "node_id = %s AND service_id IS NULL", host.pk)
        checks += (
            select(CatalogCheck, f"service_id IN {one_of(services)}", *(row.pk for row in services)) if services else []
        )
        self._checks: dict[int | None, dict[str, CatalogCheck]] = defaultdict(dict)
        for check in checks:
            self._checks[check.service_id][check.check_id] = check

    @cached_property
    def _listened(self) -> float:
        return clocks.listened()

    def _put_node(self, node_id: str) -> CatalogNode:
        host = self._host
        node = next(iter(select(CatalogNode, "host_id = %s", host.pk)), None)
        wanted = (node_id, host.address, {"environment": host.environment.name})
        if node and (node.node_id, node.address, node.meta) == wanted:
            return node
        node = node or CatalogNode(host=host, name=host.name, name_key=host.name.lower(), create_index=touch())
        node.node_id, node.address, node.meta = wanted
        node.modify_index = touch()
        node.save()
        touch(ALL_CHECKS, *_topics_showing(node))
        return node

    def put_services(self, reports: Iterable[ServiceReport]) -> None:
        """New rows go in together, so that registrations which arrive together cost little more than one."""
        rows = [(self._put_service(report.service, report.withdrawn), report) for report in reports]
        CatalogService.objects.bulk_create(row for row, _ in rows if row.pk is None)
        for row, report in rows:
            self.put_checks(
                row, report.checks, join_address(report.service.address or "localhost", report.service.port)
            )

    def _put_service(self, service: Service, withdrawn: bool) -> CatalogService:
        row, wanted = self.listed.get(service.id), (as_json(service), service.name.lower(), withdrawn)
        if row is None or (row.definition, row.name_key, row.withdrawn) != wanted:
            if row:
                self._touch(row)  # under its old name
            row = row or CatalogService(node=self._node, service_id=service.id, create_index=touch())
            row.definition, row.name_key, row.withdrawn = wanted
            row.modify_index = self._touch(row, ALL_SERVICES)
            if row.pk:
                row.save()
        return row

    def remove_service(self, service_id: str) -> None:
        row = self.listed[service_id]
        self._touch(row, ALL_SERVICES)
        row.delete()

    def put_checks(self, service: CatalogService | None, checks: Iterable[Check], own_endpoint: str) -> None:
        """A check that probes no port is taken to depend on its service's."""
        rows = self._checks[service.pk if service else None]
        wanted = {check.id: check for check in checks}
        for check_id in rows.keys() - wanted.keys():
            self._remove_check(service, rows[check_id])
        for check in wanted.values():
            row = rows.get(check.id) or CatalogCheck(node=self._node, service=service, check_id=check.id)
            unlisted = check.awaited, self._endpoint(check.endpoint or own_endpoint)  # what no read shows
            differs = (row.awaited, row.endpoint) != unlisted
            row.awaited, row.endpoint = unlisted
            if row.pk and row.result() == replace(check, awaited=False, endpoint=""):
                if differs:
                    row.save(update_fields=["awaited", "endpoint"])
                continue
            if row.status != check.status:
                self._note_change(service, row.status, check)
                row.status, row.status_since, row.status_began = check.status, self._now, self._listened
            row.name, row.type, row.output, row.notes = check.name, check.type, check.output, check.notes
            row.modify_index = self._touch(service)
            row.create_index = row.create_index or row.modify_index
            if row.pk:
                row.save()
            else:
                self._new_checks.append(row)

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
            Removal.objects.create(host=self._host, check_id=row.check_id, **owner)
        self._touch(service)
        row.delete()

    def finish(self) -> None:
        CatalogCheck.objects.bulk_create(self._new_checks)
        CheckChange.objects.bulk_create(self._history)

    def _note_change(self, service: CatalogService | None, previous: str, check: Check) -> None:
        change = CheckChange(host=self._host, at=self._now, check_id=check.id, previous=previous, status=check.status)
        change.service_id, change.output = service.service_id if service else "", check.output
        self._history.append(change)

    def _touch(self, service: CatalogService | None, *more: str) -> int:
        """A node's check shows in the health of every service on it."""
        showing = [service_topic(service.name_key)] if service else _topics_showing(self._node)
        return touch(ALL_CHECKS, node_topic(self._node.name), *showing, *more)
