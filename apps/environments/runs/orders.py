"""What the server wants of a host's configuration: which rollout, and when to run."""

from collections.abc import Collection, Iterable, Iterator

from django.db.models import Q, QuerySet

from apps.agents.models import Environment, Host
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import touch
from apps.core.models import Restore
from apps.core.sql import select
from apps.environments.models import HostConfig, Rollout, Setup
from apps.environments.models.hosts import CONFIG_TOPIC
from apps.environments.models.rollouts import GIVEN_TO_ALL
from trimtab_agent.shared.runs import ConfigOrders, PauseOrder

_BATCH = 900  # keys in one UPDATE


def configs_in(environment: Environment) -> QuerySet[HostConfig]:
    return HostConfig.objects.filter(host__environment=environment, host__retired_at=None)


def order_runs(host_ids: Iterable[int]) -> None:
    """Within `writing`. A paused host is told too, and runs once its pause ends."""
    for configs, order in _told(host_ids):
        configs.update(run_order=order, awaited_from=clocks.listened())


def order_renders(host_ids: Iterable[int]) -> None:
    """Within `writing`. A list of services that their templates read has changed."""
    for configs, order in _told(host_ids):
        configs.update(render_order=order)


def announce(host_ids: Iterable[int]) -> None:
    """Within `writing`. Their orders have changed in a way that calls for no run."""
    list(_told(host_ids))


def _told(host_ids: Iterable[int]) -> Iterator[tuple[QuerySet[HostConfig], int]]:
    for keys in batches(list(host_ids), _BATCH):
        yield HostConfig.objects.filter(pk__in=keys), touch(*(f"{CONFIG_TOPIC}{key}" for key in keys))


def order_runs_on(configs: QuerySet[HostConfig]) -> None:
    order_runs(configs.values_list("pk", flat=True))


def orders_of(config: HostConfig) -> ConfigOrders:
    return _orders(config, Restore.why_held())


def _orders(config: HostConfig, why_held: str) -> ConfigOrders:
    setup = Setup.of(config.host.environment)
    noop = setup.noop or config.noop
    why_held = why_held or str(config.host.maintenance or "")
    leave = config.leaving and not (noop or why_held)  # a restored server may have the host in the wrong environment
    return ConfigOrders(
        config.run_order,
        setup.run_seconds,
        noop,
        setup.paused or why_held,
        leave,
        render=config.render_order,
        on_drift=setup.on_drift,
        pause=PauseOrder(**config.pause_order) if config.pause_order else None,
    )


def as_sent(host_id: int) -> ConfigOrders:
    return as_sent_to_each([host_id])[host_id]


def as_sent_to_each(host_ids: Collection[int]) -> dict[int, ConfigOrders]:
    why_held = Restore.why_held()
    hosts = Host.objects.filter(pk__in=host_ids).select_related("environment__setup", "config").defer("config__facts")
    return {
        host.pk: _orders(getattr(host, "config", None) or HostConfig(host=host, awaited_from=0), why_held)
        for host in hosts.order_by()
    }


def rollout_for(config: HostConfig) -> Rollout | None:
    """The newest that has reached the host, or else the stable one. A host in noop previews one that is under way."""
    rollouts, rolling = config.host.environment.rollouts, Q(state=Rollout.State.ROLLING)
    if (config.noop or Setup.of(config.host.environment).noop) and (previewed := rollouts.filter(rolling).first()):
        return previewed
    newest = select(Rollout, "environment_id = %s ORDER BY id DESC LIMIT 1", config.host.environment_id)
    if newest and newest[0].is_given_to_all:  # as on most days
        newest[0].environment = config.host.environment
        return newest[0]
    stable = rollouts.filter(GIVEN_TO_ALL).first()
    reaches = rolling | Q(admissions__fetched=True)  # once it has stopped, no host gets it that lacks it
    return (
        rollouts.filter(reaches, admissions__host=config.host_id, pk__gt=stable.pk if stable else 0).first() or stable
    )
