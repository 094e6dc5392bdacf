"""The terms of the actions on hosts and join tokens."""

from collections.abc import Iterator, Sequence

from apps.agents import actions
from apps.agents.models import Agent, Alias, Contender, Environment, Host
from apps.core.questions import Stake, at_stake, define
from apps.findings.models import Silence

define(
    actions.revoke_host,
    mark=Host.own_agent,
    changed=lambda host: f"{host} has another agent now." if host.own_agent() else f"{host} has no agent any more.",
    done=lambda host: host.own_agent() is None and f"{host} has no agent to revoke.",
)
define(actions.approve_takeover, done=lambda row: row.approved_by and f"{row.approved_by} has approved it already.")
define(actions.revoke_join_token, done=lambda token: token.revoked_at and f"The {token} is revoked already.")


@at_stake(actions.retire_host)
def _what_ends_with(hosts: Sequence[Host]) -> Iterator[Stake]:
    yield Stake("Aliases that are dropped", Alias.objects.filter(host__in=hosts))
    yield Stake("Maintenances that end", (host for host in hosts if host.maintenance))
    yield Stake("Silences that end", Silence.objects.naming([host.name for host in hosts]))


@at_stake(actions.approve_takeover)
def _holders(contenders: Sequence[Contender]) -> Iterator[Stake]:
    holders = Agent.objects.own().filter(host__contenders__in=contenders).select_related("host")
    yield Stake("Agents that are locked out", (f"{each} at {each.host.address} ({each.state})" for each in holders))


@at_stake(actions.delete_environment)
def _hosts_in(environments: Sequence[Environment]) -> Iterator[Stake]:
    yield Stake("Hosts that must be moved out first", Host.objects.in_service().filter(environment__in=environments))
