"""Brings lists up to date with the catalog, and tells the hosts that read them."""

from collections.abc import Collection
from functools import cache

from django.db.models import Exists, OuterRef

from apps.core import sight
from apps.core.changes import for_each_under_lock, snapshot, touch, writing
from apps.environments.models import LISTS_TOPIC, HostConfig, ServiceList, Setup
from apps.environments.runs import orders
from apps.environments.service_lists import observations
from apps.environments.service_lists.decisions import next_list, state_while_blind
from apps.services.slices import load_slice
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.manifest.service_lists import Instance, may_read, passing_instances


def followed_lists() -> list[ServiceList]:
    """Without their instances. One that its environment may no longer read stands still."""
    rows = ServiceList.objects.select_related("environment__setup").defer("instances", "environment__setup__variables")
    return [
        row for row in rows if may_read(row.environment.name, Setup.of(row.environment).readable_services, row.query)
    ]


def update(keys: Collection[int], has_been_blind_long: bool = False) -> bool:
    """Returns whether Trimtab was blind. Each web process calls it, and the first to find a change stores it."""
    changes, slice_of = [], cache(load_slice)
    with snapshot():
        is_blind = bool(sight.why_blind())
        for row in ServiceList.objects.filter(pk__in=keys):
            found = passing_instances(slice_of(service_topic(row.service)), row.query)
            state, instances = next_list(row.instances, found, row.allow_empty)
            if is_blind:
                state = state_while_blind(row.state, found != row.instances, has_been_blind_long)
                instances = row.instances
            if (state, instances) != (row.state, row.instances):
                changes.append((row, state, instances))
    for change in changes:
        _store(*change)
    if changes:
        observations.report_findings()
    return is_blind


@writing()
def _store(row: ServiceList, state: str, instances: list[Instance]) -> None:
    as_compared = ServiceList.objects.filter(pk=row.pk, index=row.index)
    if as_compared.update(state=state, instances=instances, index=touch(LISTS_TOPIC)) and instances != row.instances:
        orders.order_renders(row.present_readers().values_list("pk", flat=True))


def drop_unread() -> None:
    """Or a template that came back after months would be given the instances of that time."""
    readers = HostConfig.objects.filter(
        service_lists=OuterRef("pk"), host__environment=OuterRef("environment"), host__retired_at=None
    )
    for_each_under_lock(ServiceList.objects.filter(~Exists(readers)), _drop)


def _drop(row: ServiceList) -> None:
    row.delete()
    touch(LISTS_TOPIC)
