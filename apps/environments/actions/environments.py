"""An environment's settings, its rules, and when its hosts run."""

from django.db.models import Max

from apps.agents import actions as agents
from apps.agents.models import Environment, Host
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict
from apps.core.snapshots import differ
from apps.core.validators import blaming
from apps.environments.actions.rollouts import roll_out_variables
from apps.environments.classification import membership
from apps.environments.models import LISTS_TOPIC, HostConfig, Rule, Setup
from apps.environments.models.rollouts import validate_variables
from apps.environments.runs import orders

POSITION_STEP = 10


@writing()
def save_environment(environment: Environment, *, actor: Actor, **settings: object) -> None:
    """`settings` are fields of `Setup`."""
    agents.save_environment(environment, actor=actor)
    setup = environment.setup = Setup.objects.get_or_create(environment=environment)[0]
    changed = {name: value for name, value in settings.items() if differ(value, getattr(setup, name))}
    if "open_to_claims" in changed:  # it decides which hosts rules can take from other environments
        actor.require(Role.ADMIN)
    if "readable_services" in changed:  # it shows this environment's deployers what others run
        actor.require(Role.ADMIN)
        touch(LISTS_TOPIC)
    if "variables" in changed:
        with blaming("variables"):
            validate_variables(changed["variables"])
    for name, value in changed.items():
        setattr(setup, name, value)
    audit.save(setup, actor)
    if "open_to_claims" in changed:
        membership.apply_rules(environment.pk)
    if "variables" in changed:
        roll_out_variables(environment, actor=actor)
    if changed.keys() & {"noop", "readable_services", "run_seconds"}:
        orders.order_runs_on(orders.configs_in(environment))
    elif "on_drift" in changed:  # with no run, which would put back the hotfixes that `report` is there to spare
        orders.announce(orders.configs_in(environment).values_list("pk", flat=True))


@writing()
def pause(environment: Environment, *, actor: Actor, reason: str = "") -> None:
    """No host starts a run, and its rollout waits."""
    _set_pause(environment, f"Paused by {actor.name}" + (f": {reason}" if reason else "."), "environment.pause", actor)


@writing()
def unpause(environment: Environment, *, actor: Actor) -> None:
    _set_pause(environment, "", "environment.unpause", actor)


def _set_pause(environment: Environment, text: str, action: str, actor: Actor) -> None:
    require_operator_or_deploy(environment, actor)
    environment.setup, _ = Setup.objects.update_or_create(environment=environment, defaults={"paused": text})
    orders.order_runs_on(orders.configs_in(environment))
    audit.record(actor, action, environment, **({"reason": text} if text else {}))


@writing()
def run_environment(environment: Environment, *, actor: Actor) -> None:
    require_operator_or_deploy(environment, actor)
    _require_unpaused(environment)
    orders.order_runs_on(orders.configs_in(environment))
    audit.record(actor, "environment.run", environment)


@writing()
def run_host(host: Host, *, actor: Actor) -> None:
    require_operator_or_deploy(host.environment, actor)
    config = HostConfig.of(host)
    if not config.managed:
        raise Conflict(f"The agent on {host} runs without --configure, so it makes no runs.")
    if host.maintenance:
        raise Conflict(f"{host} runs once its maintenance ends. {host.maintenance}")
    if config.is_paused:
        raise Conflict(f'{host} is paused ({config.pause_reason}). "trimtab-agent resume" there ends that.')
    _require_unpaused(host.environment)
    if orders.rollout_for(config) is None:
        raise Conflict(f"{host} has been given no revision yet, so it has nothing to run.")
    orders.order_runs([host.pk])
    audit.record(actor, "host.run", host, host=host.name)


def run_configured(config: HostConfig, *, actor: Actor) -> None:
    run_host(config.host, actor=actor)


@writing()
def set_noop(host: Host, noop: bool, *, actor: Actor) -> None:
    """An operator may put the brake on. Taking it off lets a revision in, which is for those who may deploy."""
    if noop:
        require_operator_or_deploy(host.environment, actor)
    else:
        actor.require_deploy(host.environment.name)
    HostConfig.objects.update_or_create(host=host, defaults={"noop": noop})
    orders.order_runs([host.pk])
    audit.record(actor, "host.noop" if noop else "host.end-noop", host, host=host.name)


def end_noop(host: Host, *, actor: Actor) -> None:
    set_noop(host, False, actor=actor)


def require_operator_or_deploy(environment: Environment, actor: Actor) -> None:
    if environment.name not in actor.deploys:
        actor.require(Role.OPERATOR)


def _require_unpaused(environment: Environment) -> None:
    if paused := Setup.objects.filter(environment=environment).values_list("paused", flat=True).first():
        raise Conflict(f"No host of {environment} runs until it is unpaused. {paused}")


@writing()
def save_rule(rule: Rule, *, actor: Actor) -> None:
    """A rule can take hosts out of any environment, so rules are for admins."""
    actor.require(Role.ADMIN)
    if rule.position is None:
        rule.position = Rule.objects.aggregate(last=Max("position", default=0))["last"] + POSITION_STEP
    audit.save(rule, actor)
    membership.apply_rules(rule.environment_id)


@writing()
def delete_rule(rule: Rule, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    audit.delete(rule, actor)
    membership.apply_rules(rule.environment_id)
