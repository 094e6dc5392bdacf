"""The terms of the actions on environments, rules and rollouts."""

from collections.abc import Iterator, Mapping, Sequence

from django.db.models import QuerySet

from apps.agents.actions import delete_environment, retire_host, revoke_host
from apps.agents.models import Environment, Host
from apps.core.questions import Stake, at_stake, define
from apps.environments import buttons
from apps.environments.actions import environments as actions
from apps.environments.actions import pauses, rollouts
from apps.environments.actions.secrets import delete_secret
from apps.environments.classification import membership
from apps.environments.models import Admission, HostConfig, Rollout, Rule, Secret, Setup
from apps.environments.models.rollouts import SOUND
from apps.environments.secrets import secret_paths
from apps.findings.kinds import Kind
from apps.findings.models import Finding


def _paused(environment: Environment) -> str:
    paused = Setup.of(environment).paused
    return paused and f"{environment} is paused ({paused.rstrip('.')})."


def _unpaused(environment: Environment) -> str:
    return "" if _paused(environment) else f"{environment} is not paused."


def _present(environment: Environment) -> int:
    return environment.rollouts.values_list("pk", flat=True).first() or 0


def replaced(environment: Environment) -> str:
    if (now := environment.rollouts.first()) is None:
        return f"{environment} has no rollout."
    said = f" ({now.message})" if now.message else ""
    return f"Since you saw it, {now.created_by} has given {environment} revision {now.short_revision}{said}."


def _halt_changed(rollout: Rollout) -> str:
    if rollout.state == Rollout.State.HALTED:
        return f"The rollout of {rollout} is halted for another reason now. {rollout.reason}"
    return f"The rollout of {rollout} is {rollout.get_state_display().lower()} now, not halted."


def against_promoting(history: QuerySet[Rollout]) -> list[str]:
    """Takes the rollouts of one revision. Of each environment, the last tells how it fared there."""
    last = {each.environment_id: each for each in history.select_related("environment").order_by("pk")}
    warnings = []
    for each in last.values():
        if each.state == Rollout.State.ROLLED_BACK:
            halt = f", after it halted. {each.reason}" if each.reason else "."
            warnings.append(f"This revision was rolled back in {each.environment}{halt}")
        elif each.state == Rollout.State.HALTED or (each.state == Rollout.State.SUPERSEDED and each.reason):
            warnings.append(f"This revision halted in {each.environment}. {each.reason}")
    if not (warnings or history.filter(SOUND).exists()):
        warnings.append("This revision has not completed on any environment's hosts yet.")
    return warnings


define(rollouts.roll_back, mark=_present, changed=replaced)
define(rollouts.promote, mark=_present, changed=replaced)
define(rollouts.resume, mark=buttons.halt_mark, changed=_halt_changed)
define(actions.pause, done=_paused)
define(
    actions.unpause,
    mark=lambda environment: buttons.pause_mark(Setup.of(environment)),
    changed=lambda environment: _unpaused(environment) or f"This is not the pause that you saw: {_paused(environment)}",
    done=_unpaused,
)
define(delete_secret, changed=lambda secret: f"{secret.updated_by} has set {secret.key} since.")
define(pauses.pause_host, done=pauses.why_paused)
define(pauses.resume_host, done=pauses.why_not_paused)
define(actions.set_noop, done=lambda host: HostConfig.of(host).noop and f"{host} is in noop already.")
define(actions.end_noop, done=lambda host: not HostConfig.of(host).noop and f"{host} is not in noop.")


@at_stake(rollouts.roll_back)
def _going_back(environments: Sequence[Environment]) -> Iterator[Stake | str]:
    for environment in environments:
        latest, target = rollouts.plan_rollback(environment)
        said = f" ({target.message})" if target.message else ""
        yield (
            f"{environment} goes from {latest.short_revision} back to {target.short_revision}{said}, "
            f"which {target.created_by} gave it at {target.created_at:%Y-%m-%d %H:%M} UTC."
        )
        yield Stake("Hosts", Host.objects.in_service().filter(environment=environment))
        yield Stake("Files of the revision that change", _differing(latest.revision.files, target.revision.files))
        yield Stake("Variables that change", _differing(latest.variables, target.variables))


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    return [key for key in {*one, *other} if key not in one or key not in other or one[key] != other[key]]


@at_stake(rollouts.resume)
def _overlooked(halted: Sequence[Rollout]) -> Iterator[Stake]:
    harmed = Admission.objects.filter(rollout__in=halted).exclude(harm="").exclude(outcome=Admission.Outcome.EXCUSED)
    yield Stake("Hosts that came to harm, and are no longer watched", harmed.values_list("host__name", flat=True))


@at_stake(actions.run_host)
def _put_back(hosts: Sequence[Host]) -> Iterator[Stake]:
    """A run is of the whole host, so correcting one file also undoes a colleague's hotfix of another."""
    drifted = Finding.objects.open().filter(kind=Kind.RESOURCE_DRIFTED, host__in=[host.name for host in hosts])
    yield Stake("Drift on the host", drifted.values_list("subject", flat=True))


@at_stake(actions.run_configured)
def _put_back_on_ticked(configs: Sequence[HostConfig]) -> Iterator[Stake]:
    return _hosts_with_drift(host__in=[config.host.name for config in configs])


@at_stake(actions.run_environment)
def _put_back_everywhere(environments: Sequence[Environment]) -> Iterator[Stake]:
    return _hosts_with_drift(environment__in=[environment.name for environment in environments])


def _hosts_with_drift(**among: list[str]) -> Iterator[Stake]:
    drifted = Finding.objects.open().filter(kind=Kind.RESOURCE_DRIFTED, **among)
    yield Stake("Hosts with drift", set(drifted.values_list("host", flat=True)))


@at_stake(delete_environment)
def _history(environments: Sequence[Environment]) -> Iterator[Stake | str]:
    rollouts = Rollout.objects.filter(environment__in=environments).select_related("environment")
    yield Stake("Rollouts that are deleted", rollouts.only("revision", "environment__name"))
    setups = Setup.objects.filter(environment__in=environments)
    if count := sum(len(setup.variables) for setup in setups):
        yield f"Variables that are deleted: {count:,}."
    secrets = Secret.objects.filter(environment__in=environments, is_current=True)
    yield Stake("Secrets that are deleted", secrets.values_list("key", flat=True))


@at_stake(delete_secret)
def _kept_by_hosts(secrets: Sequence[Secret]) -> Iterator[Stake]:
    """Which secret a path holds is not recorded. One that the stable revision still writes holds another."""
    for secret in secrets:
        environment = secret.environment
        if not environment.rollouts.filter(secrets__has_key=secret.key).exists():
            continue
        stable = Rollout.stable_in(environment)
        revision = stable.revision_id if stable and secret.key not in stable.secrets else ""
        places = (
            secret_paths.place_of(host, key)
            for host, key, origin in secret_paths.held_on(HostConfig.objects.all())
            if origin == environment.name
            and (host.environment_id != environment.pk or key not in secret_paths.sensitive_in(revision, host))
        )
        yield Stake(f"Files that stay on hosts, and may hold {secret.key}", places)


@at_stake(retire_host, revoke_host)
def _secrets_kept(hosts: Sequence[Host]) -> Iterator[Stake]:
    held = secret_paths.held_on(HostConfig.objects.filter(host__in=hosts))
    yield Stake("Secrets that stay on the host", (secret_paths.place_of(host, key) for host, key, _ in held))


@at_stake(actions.delete_rule)
def _moves(rules: Sequence[Rule]) -> Iterator[Stake]:
    after = Rule.objects.exclude(pk__in=[rule.pk for rule in rules]).select_related("environment__setup")
    yield Stake("Hosts that move", membership.moves_under(list(after)))
