import json
import re

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.agents.models import Environment, Host
from apps.core import clocks
from apps.core.sealed_fields import SealedJSONField
from apps.environments.models.revisions import SHORT_ID, Revision
from trimtab_agent.shared import drift
from trimtab_agent.shared.text import quoted

MOST_VARIABLE_BYTES = 256 * 1024
MOST_READABLE = 200
_READABLE = re.compile(r"[A-Za-z0-9._*?-]{1,253}/[^\s,;\"']{1,256}")
UNTRIED = "untried"
GIVEN_TO_ALL = models.Q(completed_at__isnull=False) | models.Q(for_all=True)
SOUND = models.Q(state="complete", untried=False)  # what a rollback may go to


def validate_variables(variables: object) -> None:
    if not isinstance(variables, dict) or len(json.dumps(variables)) > MOST_VARIABLE_BYTES:
        raise ValidationError(f"Variables are a JSON object of at most {MOST_VARIABLE_BYTES // 1024} KiB.")
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValidationError(f"The name {quoted(name)} must be letters, digits and underscores, for templates.")


def validate_readable_services(patterns: object) -> None:
    if not isinstance(patterns, list) or len(patterns) > MOST_READABLE:
        raise ValidationError(f"This must be a list of at most {MOST_READABLE} entries.")
    for pattern in patterns:
        if not (isinstance(pattern, str) and pattern.isprintable() and _READABLE.fullmatch(pattern)):
            raise ValidationError(f"{quoted(str(pattern))} must be ENVIRONMENT/SERVICE, such as shared/db or shared/*.")


class Setup(models.Model):
    """How an environment configures its hosts. Until one is saved, the defaults apply."""

    environment = models.OneToOneField(Environment, models.CASCADE, primary_key=True, related_name="setup")
    open_to_claims = models.BooleanField(
        default=False,
        help_text="Rules on facts, or on a name that the host chose, may select it. Any host can then get in.",
    )
    noop = models.BooleanField(default=False, help_text="Its hosts report what they would change, and change nothing.")
    on_drift = models.CharField(
        max_length=16,
        choices=[(drift.REPORT, "Report it, and correct it at the next run"), (drift.CORRECT, "Correct it at once")],
        default=drift.REPORT,
        help_text="What a host does when a managed thing is changed between runs.",
    )
    paused = models.TextField(blank=True, editable=False, help_text="Who paused it, and why.")
    variables = SealedJSONField(default=dict, blank=True, editable=False)
    run_seconds = models.PositiveIntegerField(
        "seconds between runs", default=1800, validators=[MinValueValidator(5), MaxValueValidator(7 * 86400)]
    )
    soak_seconds = models.PositiveIntegerField(
        "seconds between batches",
        default=10,
        validators=[MaxValueValidator(86400)],
        help_text="How long a rollout watches a batch for harm. Make it longer than your checks' intervals.",
    )
    readable_services = models.JSONField(default=list, blank=True, validators=[validate_readable_services])

    class Meta:
        verbose_name = "environment setup"

    def __str__(self) -> str:
        return str(self.environment)

    @classmethod
    def of(cls, environment: Environment) -> "Setup":
        return getattr(environment, "setup", None) or cls(environment=environment)


class Rollout(models.Model):
    """A revision, with the environment's variables and secrets as they were, on its way to the environment's hosts."""

    class State(models.TextChoices):
        ROLLING = "rolling"
        HALTED = "halted"
        COMPLETE = "complete"
        SUPERSEDED = "superseded"
        ROLLED_BACK = "rolled_back", "Rolled back"

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="rollouts")
    revision = models.ForeignKey(Revision, models.PROTECT, related_name="rollouts")
    variables = SealedJSONField(default=dict, blank=True)
    secrets = models.JSONField(default=dict, blank=True, help_text="The ID of each value that it reads, by key.")
    message = models.TextField(blank=True)
    created_by = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    index = models.BigIntegerField(default=0, editable=False, help_text="The change index when it was made.")
    state = models.CharField(max_length=16, choices=State, default=State.ROLLING, db_index=True)
    reason = models.TextField(blank=True, help_text="What it waits for, or why it halted.")
    completed_at = models.DateTimeField(null=True, blank=True, help_text="The newest with one is the stable rollout.")
    stalled = models.BooleanField(default=False, help_text="It is under way, but no host that it needs can run it.")
    untried = models.BooleanField(default=False, help_text="It is complete, but no host has run it well yet.")
    for_all = models.BooleanField(default=False, help_text="Every host was given it before it completed.")
    returns_to = models.ForeignKey(
        "self", models.SET_NULL, null=True, blank=True, related_name="+", help_text="The rollout that it goes back to."
    )

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.short_revision} in {self.environment}"

    def get_absolute_url(self) -> str:
        return reverse("rollout", args=[self.pk])

    @property
    def short_revision(self) -> str:
        return self.revision_id[:SHORT_ID]

    @property
    def content(self) -> tuple[object, ...]:
        return *self.configuration, self.secrets

    @property
    def configuration(self) -> tuple[str, str]:
        """What a rollback brings back. It never brings back a secret's earlier value."""
        return self.revision_id, json.dumps(self.variables, sort_keys=True)

    @property
    def shown_state(self) -> str:
        return UNTRIED if self.untried and self.state == self.State.COMPLETE else self.state

    @property
    def is_given_to_all(self) -> bool:
        return self.completed_at is not None or self.for_all

    @property
    def is_on_trial(self) -> bool:
        """Whether hosts are to undo it, should another replace it."""
        if self.completed_at and not self.untried:
            return False
        return self.returns_to is None or self.returns_to.untried

    def secrets_changed_since(self, other: "Rollout | None") -> list[str]:
        before = other.secrets if other else {}
        return sorted(key for key, value in self.secrets.items() if before.get(key) != value)

    def only_secrets_changed(self) -> list[str]:
        """Their keys, if it differs in nothing else from the last rollout that ran well."""
        sound = self.environment.rollouts.filter(SOUND, pk__lt=self.pk).first() if self.secrets else None
        return self.secrets_changed_since(sound) if sound and sound.configuration == self.configuration else []

    def previous(self) -> "Rollout | None":
        return self.environment.rollouts.filter(pk__lt=self.pk).first()

    @classmethod
    def stable_in(cls, environment: Environment) -> "Rollout | None":
        return environment.rollouts.exclude(completed_at=None).first()


class Admission(models.Model):
    """A host's place in one of a rollout's batches."""

    class Outcome(models.TextChoices):
        WAITING = "waiting"
        PASSED = "passed"
        FAILED = "failed"
        EXCUSED = "excused"

    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="admissions")
    host = models.ForeignKey(Host, models.CASCADE, related_name="admissions")
    batch = models.PositiveIntegerField()
    at = models.DateTimeField(default=timezone.now)
    admitted = models.FloatField(default=clocks.listened, editable=False)
    # IDs of findings' events, which tell what came first whatever any clock says.
    last_event = models.BigIntegerField(default=0, help_text="The newest before the host had the revision.")
    last_stable_event = models.BigIntegerField(default=0, help_text="The newest while it had only the stable rollout.")
    fetched = models.BooleanField(default=False, help_text="Until the host has asked for it, it can be withdrawn.")
    outcome = models.CharField(max_length=16, choices=Outcome, default=Outcome.WAITING)
    reported = models.FloatField(null=True, editable=False, help_text="The listening clock at its first run's report.")
    harm = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["rollout", "host"], name="one_admission_a_host")]

    def __str__(self) -> str:
        return f"{self.host} to {self.rollout}"
