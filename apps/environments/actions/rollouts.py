"""What changes the revision that an environment's hosts are given."""

from collections.abc import Mapping

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.agents.actions import found_or_made
from apps.agents.models import Environment, Host
from apps.core import audit, clocks
from apps.core.actor import Actor, Role
from apps.core.changes import current_index, touch, writing
from apps.core.errors import Conflict
from apps.core.models import Restore
from apps.environments.models import Admission, Revision, Rollout, Secret, Setup
from apps.environments.models.rollouts import GIVEN_TO_ALL, SOUND
from apps.environments.revisions import storage
from apps.environments.rollouts import progress
from apps.environments.runs import orders
from apps.environments.secrets import erasures
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.text import quoted

State = Rollout.State
SHORTEST_ID = 7


def push(name: str, files: Mapping[str, bytes], *, actor: Actor, message: str = "") -> tuple[Rollout, bool]:
    """Makes the environment if it is new. Also returns whether anything has changed."""
    actor.require_deploy(name)
    try:
        site = read_site(files)
    except BadRevision as error:
        raise ValidationError({"files": error.problems}) from None
    with writing():
        revision = storage.store(files, site)
        return _begin(found_or_made(name, actor), revision, "environment.push", message, actor)


@writing()
def promote(environment: Environment, revision_id: str, *, actor: Actor) -> tuple[Rollout, bool]:
    """A revision can hold secrets, so a deploy token may take one only from an environment of its own."""
    actor.require_deploy(environment.name)
    source = rollouts_of(revision_id, actor)[0]
    if unset := unset_secrets(environment, source.revision_id):
        raise Conflict(
            f"Revision {source.short_revision} reads secrets that {environment} lacks. Set {', '.join(unset)} first."
        )
    said = f"From {source.environment}" + (f": {source.message}" if source.message else "")
    return _begin(environment, source.revision, "environment.promote", said, actor)


def unset_secrets(environment: Environment, revision_id: str) -> list[str]:
    """The keys for want of which a run there is sure to fail."""
    site, keys = storage.site_of(revision_id), {each.key for each in Secret.current_in(environment)}
    hosts = Host.objects.in_service().filter(environment=environment).values_list("name", "labels")
    unset: set[str] = set()
    for each in site.declarations:
        if each.template and not each.resource.absent:
            lacking = site.templates[each.template].needed_secret_keys - keys - unset
            if lacking and (not hosts or any(each.match.selects(*host) for host in hosts)):
                unset |= lacking
    return sorted(unset)


def rollouts_of(revision_id: str, actor: Actor) -> QuerySet[Rollout]:
    reachable = Q() if actor.has(Role.ADMIN) else Q(environment__name__in=actor.deploys)
    sources = Rollout.objects.filter(reachable, revision__pk__startswith=revision_id)
    if len(revision_id) < SHORTEST_ID or len(set(sources.values_list("revision", flat=True))) != 1:
        problem = f"{quoted(revision_id)} does not name one revision of an environment that you may deploy to."
        raise ValidationError({"revision": problem})
    return sources


def plan_rollback(environment: Environment) -> tuple[Rollout, Rollout]:
    """The present rollout, and the last that differs from it, ran well, and was not rolled back."""
    latest = environment.rollouts.first()
    if latest and latest.returns_to_id and latest.state in progress.UNDER_WAY:
        raise Conflict(
            f"{environment} is already going back to {latest.short_revision}, and that rollout is {latest.state}. "
            "To go further back, promote an older revision."
        )
    if latest and latest.state in progress.UNDER_WAY and (keys := latest.only_secrets_changed()):
        raise Conflict(
            f"This rollout changes only {', '.join(keys)}, and a rollback never brings back a secret's earlier value. "
            "Set the right value instead."
        )
    sound = environment.rollouts.filter(SOUND)
    target = next((each for each in sound if latest and each.configuration != latest.configuration), None)
    if latest is None or target is None:
        raise Conflict(f"{environment} has no earlier revision to go back to that has run well. Push a fix instead.")
    if missing := sorted(target.secrets.keys() - {each.key for each in Secret.current_in(environment)}):
        raise Conflict(f"Revision {target.short_revision} reads deleted secrets. Set {', '.join(missing)} first.")
    return latest, target


@writing()
def roll_back(environment: Environment, *, actor: Actor) -> Rollout:
    actor.require_deploy(environment.name)
    latest, target = plan_rollback(environment)
    later = environment.rollouts.filter(pk__gt=target.pk)
    same = [each.pk for each in later if each.configuration == latest.configuration]
    Rollout.objects.filter(pk__in=same, state=State.ROLLING).update(reason="")  # why one halted is still true
    Rollout.objects.filter(pk__in=same).update(state=State.ROLLED_BACK)
    Setup.objects.update_or_create(environment=environment, defaults={"variables": target.variables})
    said = f"Back from {latest.short_revision}"
    return _begin(environment, target.revision, "environment.rollback", said, actor, returns_to=target)[0]


def roll_out_variables(environment: Environment, *, actor: Actor) -> None:
    """They reach templates, so they are as dangerous as a revision and take the same road."""
    if latest := environment.rollouts.first():
        _begin(
            environment, latest.revision, "environment.variables", "Changed the variables", actor, is_deliberate=False
        )


def roll_out_secret(environment: Environment, key: str, *, actor: Actor) -> Rollout | None:
    latest = environment.rollouts.first()
    if latest is None or key not in storage.site_of(latest.revision_id).secret_keys:
        return None
    said = f"Changed the secret {key}"
    return _begin(environment, latest.revision, "environment.secret", said, actor, is_deliberate=False)[0]


def _secrets_for(environment: Environment, revision: Revision) -> dict[str, str]:
    """Always this environment's present values, wherever the revision comes from."""
    current = list(Secret.current_in(environment))
    read = storage.site_of(revision.pk).secret_keys if current else ()
    return {each.key: str(each.pk) for each in current if each.key in read}


def _begin(
    environment: Environment,
    revision: Revision,
    action: str,
    message: str,
    actor: Actor,
    is_deliberate: bool = True,
    returns_to: Rollout | None = None,
) -> tuple[Rollout, bool]:
    environment.setup, _ = Setup.objects.get_or_create(environment=environment)
    rollout = Rollout(environment=environment, revision=revision, variables=environment.setup.variables)
    rollout.secrets = _secrets_for(environment, revision)
    latest, stable = environment.rollouts.first(), environment.rollouts.filter(GIVEN_TO_ALL).first()
    if latest and latest.content == rollout.content and not (is_deliberate and _is_left_from_backup(latest)):
        progress.advance(latest)  # or what it waits for could be out of date
        return latest, False
    is_revert = stable is not None and stable.state != State.ROLLED_BACK and stable.content == rollout.content
    if stable and is_revert:
        returns_to = stable if stable.completed_at else stable.returns_to
    environment.rollouts.filter(state=State.ROLLING).update(state=State.SUPERSEDED, reason="")
    environment.rollouts.filter(state=State.HALTED).update(state=State.SUPERSEDED)
    Admission.objects.filter(progress.UNFETCHED, rollout__environment=environment).delete()
    rollout.message, rollout.created_by, rollout.created_at = message, actor.name, timezone.now()
    rollout.index, rollout.returns_to = current_index(), returns_to
    rollout.save()
    touch(progress.ROLLOUTS_TOPIC)
    erasures.begin(rollout)
    audit.record(actor, action, environment, revision=rollout.short_revision, message=message)
    how = "rolled it back to" if returns_to else "replaced it with"
    progress.report_halts(f"{actor.name} {how} revision {rollout.short_revision}.")
    if is_revert:  # most hosts have it still
        progress.give_to_all(rollout)
    else:
        configs = orders.configs_in(environment)
        orders.order_runs_on(configs if environment.setup.noop else configs.filter(noop=True))
    progress.advance(rollout)
    return rollout, True


def _is_left_from_backup(rollout: Rollout) -> bool:
    """The lost server may have gone on to complete it. Pushing it again is how an operator says so."""
    restore = Restore.holding()
    return restore is not None and rollout.state != State.COMPLETE and rollout.index < restore.index


@writing()
def resume(rollout: Rollout, *, actor: Actor) -> None:
    """The hosts that came to harm are no longer watched."""
    actor.require_deploy(rollout.environment.name)
    rollout.refresh_from_db()
    if rollout.state != State.HALTED:
        raise Conflict(f"The rollout of {rollout} is {rollout.get_state_display().lower()}, not halted.")
    harmed = progress.find_harm(rollout, clocks.listened())
    Admission.objects.filter(pk__in=[each.pk for each in harmed]).update(outcome=Admission.Outcome.EXCUSED)
    rollout.admissions.exclude(outcome=Admission.Outcome.EXCUSED).update(harm="")
    rollout.state, rollout.reason = State.ROLLING, ""
    rollout.save()
    touch(progress.ROLLOUTS_TOPIC)
    audit.record(actor, "rollout.resume", rollout, excused=[each.host.name for each in harmed][:100])
    progress.report_halts(f"{actor.name} resumed it.")
    progress.advance(rollout)
