"""The terms of the actions on environments, rules and rollouts."""

from collections.abc import Iterator, Sequence

from apps.agents.actions import delete_environment
from apps.agents.models import Environment
from apps.core.questions import Stake, at_stake, define
from apps.environments import buttons, placing
from apps.environments.actions import environments as actions
from apps.environments.actions.secrets import delete_secret
from apps.environments.models import HostConfig, Rollout, Rule, Secret, Setup


def _paused(environment: Environment) -> str:
    paused = Setup.of(environment).paused
    return paused and f"{environment} is paused ({paused.rstrip('.')})."


def _unpaused(environment: Environment) -> str:
    return "" if _paused(environment) else f"{environment} is not paused."


define(actions.pause, done=_paused)
define(
    actions.unpause,
    mark=lambda environment: buttons.pause_mark(Setup.of(environment)),
    changed=lambda environment: _unpaused(environment) or f"This is not the pause that you saw: {_paused(environment)}",
    done=_unpaused,
)
define(delete_secret, changed=lambda secret: f"{secret.updated_by} has set {secret.key} since.")
define(actions.set_noop, done=lambda host: HostConfig.of(host).noop and f"{host} is in noop already.")
define(actions.end_noop, done=lambda host: not HostConfig.of(host).noop and f"{host} is not in noop.")


@at_stake(delete_environment)
def _history(environments: Sequence[Environment]) -> Iterator[Stake | str]:
    rollouts = Rollout.objects.filter(environment__in=environments).select_related("environment")
    yield Stake("Rollouts that are deleted", rollouts.only("revision", "environment__name"))
    setups = Setup.objects.filter(environment__in=environments)
    if count := sum(len(setup.variables) for setup in setups):
        yield f"Variables that are deleted: {count:,}."
    secrets = Secret.objects.filter(environment__in=environments, is_current=True)
    yield Stake("Secrets that are deleted", secrets.values_list("key", flat=True))


@at_stake(actions.delete_rule)
def _moves(rules: Sequence[Rule]) -> Iterator[Stake]:
    after = Rule.objects.exclude(pk__in=[rule.pk for rule in rules]).select_related("environment__setup")
    yield Stake("Hosts that move", placing.moves_under(list(after)))
