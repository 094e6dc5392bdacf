"""Reads the services of many hosts in one statement."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from apps.core.sql import one_of, select
from apps.services.models import CatalogService, Service

Row = TypeVar("Row", Service, CatalogService)


def rows_of(
    model: type[Row], host_column: str, wanted: Mapping[int, Collection[str] | None]
) -> dict[int, dict[str, Row]]:
    """By host and service ID. `wanted` has the IDs for each host, or None for all that it has."""
    whole = [host for host, only in wanted.items() if only is None]
    partly = [host for host, only in wanted.items() if only]
    named = {service_id for only in wanted.values() for service_id in only or ()}
    where = f"{host_column} IN {one_of(whole)} OR {host_column} IN {one_of(partly)} AND service_id IN {one_of(named)}"
    found: dict[int, dict[str, Row]] = {host: {} for host in wanted}
    for row in select(model, where, *whole, *partly, *named):
        only = wanted[host := getattr(row, host_column)]
        if only is None or row.service_id in only:
            found[host][row.service_id] = row
    return found
