"""Sets and deletes an environment's secrets."""

from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone

from apps.agents.models import Environment
from apps.core import audit
from apps.core.actor import Actor
from apps.core.changes import writing
from apps.core.errors import Conflict
from apps.environments.actions.rollouts import roll_out_secret
from apps.environments.models import Rollout, Secret
from apps.environments.models.rollouts import GIVEN_TO_ALL
from trimtab_agent.shared.manifest.secrets import KEY, KEY_RULE, LARGEST_SECRET
from trimtab_agent.shared.text import is_storable

MOST_SECRETS = 200
MOST_SECRET_BYTES = 256 * 1024  # all that hosts report is searched for them
EARLIER_VALUES_MASKED = 3


class Outcome(NamedTuple):
    secret: Secret
    rollout: Rollout | None  # the one that carries the value, if the latest revision reads it
    is_new: bool
    held_back_by: Rollout | None  # one that hosts are still given with an earlier value, if none carries this one

    def __str__(self) -> str:
        if self.held_back_by:
            return (
                f"No host gets this value: the latest revision does not read it, and hosts on revision "
                f"{self.held_back_by.short_revision} keep the old one. Roll back, or push a revision that reads it."
            )
        if self.rollout is None:
            return "The latest revision does not read it."
        if self.rollout.state == Rollout.State.COMPLETE:
            return "Its rollout is complete, so there is nothing to wait for."
        halted = ", but is halted" if self.rollout.state == Rollout.State.HALTED else ""
        return f"Rollout {self.rollout.pk} carries it{halted}."


@writing()
def set_secret(environment: Environment, key: str, value: str, *, actor: Actor) -> Outcome:
    actor.require_deploy(environment.name)
    _validate(environment, key, value)
    values = list(environment.secrets.filter(key=key))
    # The same row for the same value, so that going back to it is a return to what most hosts have.
    secret = next((each for each in values if each.value == value), None)
    secret = secret or Secret(environment=environment, key=key, value=value)
    environment.secrets.filter(key=key).update(is_current=False)
    secret.is_current, secret.updated_at, secret.updated_by = True, timezone.now(), actor.name
    secret.created_at = values[0].created_at if values else secret.updated_at
    secret.save()
    audit.record(actor, "secret.update" if values else "secret.create", secret, value="set")
    rollout = roll_out_secret(environment, key, actor=actor)
    in_use = {held.get(key) for held in _still_given(environment).values_list("secrets", flat=True)}
    earlier = [each.pk for each in values if each != secret][EARLIER_VALUES_MASKED:]
    Secret.objects.filter(pk__in=[each for each in earlier if str(each) not in in_use]).delete()
    behind = (each for each in _still_given(environment) if each.secrets.get(key) not in (None, str(secret.pk)))
    return Outcome(secret, rollout, is_new=not values, held_back_by=None if rollout else next(behind, None))


@writing()
def delete_secret(secret: Secret, *, actor: Actor) -> None:
    """With its earlier values."""
    environment = secret.environment
    actor.require_deploy(environment.name)
    if reader := next((each for each in _still_given(environment) if secret.key in each.secrets), None):
        raise Conflict(
            f"Revision {reader.short_revision} reads {secret.key}, and hosts of {environment} may still be given it. "
            "Push a revision that does not read it, and let that rollout complete."
        )
    audit.record(actor, "secret.delete", secret)
    environment.secrets.filter(key=secret.key).delete()


def _still_given(environment: Environment) -> QuerySet[Rollout]:
    stable = environment.rollouts.filter(GIVEN_TO_ALL).first()
    return environment.rollouts.filter(pk__gte=stable.pk if stable else 0)


def _validate(environment: Environment, key: str, value: str) -> None:
    """No message quotes the key either: a slip of the hand puts the value there."""
    if not KEY.fullmatch(key):
        raise ValidationError({"key": f"A key is {KEY_RULE}."})
    if not value.strip():
        raise ValidationError({"value": "The value is empty. To remove a secret, delete it."})
    if not is_storable(value):
        raise ValidationError({"value": "The value holds a NUL or a broken character. Encode binary data in base64."})
    if len(value.encode()) > LARGEST_SECRET:
        raise ValidationError({"value": f"The value is larger than {LARGEST_SECRET // 1024} KiB."})
    others = list(Secret.current_in(environment).exclude(key=key).values_list("value", flat=True))
    if len(others) >= MOST_SECRETS or sum(len(each.encode()) for each in (*others, value)) > MOST_SECRET_BYTES:
        limit = f"{MOST_SECRETS} secrets, of {MOST_SECRET_BYTES // 1024} KiB in all"
        raise ValidationError(f"An environment can have {limit}. Delete one first.")
