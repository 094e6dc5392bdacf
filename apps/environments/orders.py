"""What the server wants of a host's configuration: which rollout, and when to run."""

from collections.abc import Iterable
from itertools import islice

from django.db.models import QuerySet
from django.utils import timezone

from apps.agents.models import Environment, Host
from apps.core.changes import touch
from apps.core.models import Restore
from apps.environments.models import HostConfig, Rollout, Setup
from apps.environments.models.hosts import CONFIG_TOPIC
from trimtab_agent.shared.runs import ConfigOrders

_BATCH = 900  # keys in one UPDATE


def configs_in(environment: Environment) -> QuerySet[HostConfig]:
    return HostConfig.objects.filter(host__environment=environment, host__retired_at=None)


def order_runs(host_ids: Iterable[int]) -> None:
    """Within `writing`. A paused host is told too, and runs once its pause ends."""
    remaining = iter(list(host_ids))
    while keys := list(islice(remaining, _BATCH)):
        order = touch(*(f"{CONFIG_TOPIC}{key}" for key in keys))
        HostConfig.objects.filter(pk__in=keys).update(run_order=order, expected_since=timezone.now())


def order_runs_on(configs: QuerySet[HostConfig]) -> None:
    order_runs(configs.values_list("pk", flat=True))


def orders_of(config: HostConfig) -> ConfigOrders:
    setup = Setup.of(config.host.environment)
    paused = setup.paused or Restore.why_held()
    return ConfigOrders(config.run_order, setup.run_seconds, setup.noop or config.noop, paused)


def as_sent(host_id: int) -> ConfigOrders:
    return orders_of(HostConfig.of(Host.objects.select_related("environment__setup").get(pk=host_id)))


def rollout_for(config: HostConfig) -> Rollout | None:
    """The newest that has reached the host, or else the stable one. A host in noop previews one that is under way."""
    environment = config.host.environment
    rollouts = environment.rollouts.all()
    if orders_of(config).noop and (rolling := rollouts.filter(state=Rollout.State.ROLLING).first()):
        return rolling
    stable = Rollout.stable_in(environment)
    return rollouts.filter(admissions__host=config.host, pk__gt=stable.pk if stable else 0).first() or stable
