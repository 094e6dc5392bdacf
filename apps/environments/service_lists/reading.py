"""Answers services() for a compilation, and notes which hosts read which lists."""

from collections.abc import Mapping

from apps.agents.models import Environment
from apps.core.changes import snapshot, touch, writing
from apps.environments.models import LISTS_TOPIC, HostConfig, ServiceList, Setup
from apps.environments.models.service_lists import READERS_TOPIC
from apps.environments.runs import orders
from apps.environments.service_lists.decisions import next_list
from apps.services.slices import load_slice
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.manifest.service_lists import Instance, Query, may_read, passing_instances, refusal


class ListReader:
    """Gives what a run in this environment would get now. It writes nothing, and reads each list once."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._known: dict[Query, list[Instance]] = {}

    def __call__(self, query: Query) -> list[Instance]:
        if query not in self._known:
            if not may_read(self._environment.name, Setup.of(self._environment).readable_services, query):
                raise refusal(self._environment.name, query)
            self._known[query] = self._read(query)
        return self._known[query]

    def _read(self, query: Query) -> list[Instance]:
        if self._environment.pk and (row := _stored(self._environment.pk, query)):
            return row.instances
        with snapshot():
            return passing_instances(load_slice(service_topic(query.service)), query)


def _stored(environment_id: int, query: Query) -> ServiceList | None:
    return ServiceList.objects.filter(environment=environment_id, **query._asdict()).first()


def note_reads(config: HostConfig, read: Mapping[Query, list[Instance]]) -> None:
    """From now on the host is told when one of these lists changes. Most catalogs read what the last one did."""
    environment = config.host.environment_id
    if set(config.service_lists.filter(environment=environment).values_list(*Query._fields)) == read.keys():
        return
    with writing():
        rows = [_stored(environment, query) or _new_list(environment, query, given) for query, given in read.items()]
        config.service_lists.set(rows)
        touch(READERS_TOPIC)
        if any(row.instances != read[row.query] for row in rows):  # it changed while the catalog was compiled
            orders.order_renders([config.pk])


def _new_list(environment_id: int, query: Query, found: list[Instance]) -> ServiceList:
    state, instances = next_list([], found, query.allow_empty)
    return ServiceList.objects.create(
        environment_id=environment_id, **query._asdict(), instances=instances, state=state, index=touch(LISTS_TOPIC)
    )
