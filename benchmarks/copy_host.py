"""Copies the only host's rows, which is far quicker than joining. The Python of the release under test runs it."""

import copy
import sys
from typing import Any
from uuid import UUID

import django
from django.apps import apps
from django.db import connection, transaction


def copies(label: str, changes: list[dict[str, Any]]) -> list[Any]:
    """Of each row of the model, one for each of the changes."""
    model, made = apps.get_model(label), []
    for original in model.objects.all():
        for change in changes:
            made.append(row := copy.copy(original))
            for name, value in {"pk": None, **change}.items():
                setattr(row, name, value)
    return list(model.objects.bulk_create(made, batch_size=500))


def copy_host(count: int) -> None:
    """The copies' agents have the IDs 1 to `count`."""
    hosts = copies("agents.Host", [{"name": f"host-{number:06}"} for number in range(1, count + 1)])
    agents = copies("agents.Agent", [{"pk": UUID(int=number), "host": host} for number, host in enumerate(hosts, 1)])
    copies("environments.HostConfig", [{"host": host} for host in hosts])
    copies("services.HostReport", [{"host": agent.host, "agent_id": agent.pk} for agent in agents])
    copies("services.Service", [{"host": host} for host in hosts])
    names = [{"host": a.host, "name": a.host.name, "name_key": a.host.name, "node_id": str(a.pk)} for a in agents]
    nodes = [{"node": node} for node in copies("services.CatalogNode", names)]
    copies("services.CatalogService", nodes)
    copies("services.CatalogCheck", nodes)  # only the host's own, so its services must have none


if __name__ == "__main__":
    django.setup()
    with transaction.atomic():
        copy_host(int(sys.argv[1]))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE" if connection.vendor == "postgresql" else "SELECT 1")  # as autovacuum would
