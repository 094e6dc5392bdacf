"""One host's configuration, for its page and for the API."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from apps.agents.models import Host
from apps.core.changes import snapshot
from apps.environments import summaries
from apps.environments.classification import departures, membership
from apps.environments.models import HostConfig
from apps.environments.runs import orders


@dataclass(frozen=True)
class HostSummary:
    environment: str
    why: str
    passed_over: tuple[str, ...]
    claimed_environment: str
    managed: bool
    state: str | None  # None for a host that makes no runs
    revision: str | None  # the one that it is given, which its last run may not have had
    rollout: int | None
    noop: bool
    run_pending: bool
    paused_until: datetime | None
    pause_reason: str
    facts: dict[str, Any]
    leaving: str  # why a former environment's secrets may all be there still
    unmanaged: list[departures.Unmanaged]


@snapshot()
def summarise(host: Host) -> HostSummary:
    config, choice = HostConfig.of(host), membership.explain(host)
    rollout, given = orders.rollout_for(config), orders.orders_of(config)
    return HostSummary(
        environment=choice.environment,
        why=choice.why,
        passed_over=choice.passed_over,
        claimed_environment=config.claimed_environment,
        managed=config.managed,
        state=summaries.configured_hosts().filter(pk=host.pk).values_list("run_state", flat=True).first(),
        revision=rollout.revision_id if rollout else None,
        rollout=rollout.pk if rollout else None,
        noop=given.noop,
        run_pending=config.managed and rollout is not None and config.run_order > config.order_done,
        paused_until=config.paused_until,
        pause_reason=config.pause_reason if config.is_paused else given.paused,
        facts=config.facts,
        leaving=departures.why_not_left(config),
        unmanaged=departures.unmanaged(config, rollout),
    )
