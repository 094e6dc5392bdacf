"""The names of the services that a maintenance takes out of discovery."""

from collections.abc import Sequence

from django.db.models import QuerySet

from apps.agents.models import Host
from apps.services.endings import instance_faults
from apps.services.models import CatalogService


def served_on(hosts: Sequence[Host]) -> set[str]:
    return set(_names_on(hosts))


def served_only_on(hosts: Sequence[Host]) -> set[str]:
    """No other host has a healthy instance of these."""
    healthy = instance_faults.filter(name_key__in=_names_on(hosts), own_fault=False, host_fault=False)
    return served_on(hosts).difference(healthy.exclude(node__host__in=hosts).values_list("name_key", flat=True))


def _names_on(hosts: Sequence[Host]) -> QuerySet[CatalogService, str]:
    return CatalogService.objects.filter(node__host__in=hosts, withdrawn=False).values_list("name_key", flat=True)
