from django.core.exceptions import ValidationError
from django.db import models

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Environment, Host
from apps.core import clocks
from apps.core.sealed_fields import SealedJSONField
from apps.core.validators import blaming, validate_host_pattern, validate_labels, validate_one_line
from apps.environments.models.revisions import Revision
from apps.environments.models.rollouts import Setup
from apps.environments.models.runs import Run

CONFIG_TOPIC = "config-orders/"
RULES_TOPIC = "rules/"  # and the environment whose rule, or openness to claims, changed
IN_MAINTENANCE = models.Q(host__maintenance_since__isnull=False)  # for any row of a host


class Rule(models.Model):
    """Puts the unpinned hosts that match all that it names in an environment. The first to match decides."""

    position = models.PositiveIntegerField(blank=True, help_text="Lower goes first. Empty for last.")
    environment = models.ForeignKey(Environment, models.PROTECT, related_name="rules")
    name = models.CharField(
        "host name",
        max_length=253,
        blank=True,
        validators=[validate_one_line],
        help_text="A name, or a pattern such as web-*.",
    )
    labels = models.JSONField(default=dict, blank=True, validators=[validate_labels])
    facts = models.JSONField(default=dict, blank=True, validators=[validate_labels])
    description = models.CharField(max_length=256, blank=True, validators=[validate_one_line])

    class Meta:
        ordering = ["position", "id"]

    def __str__(self) -> str:
        return f"{self.position} ({self.description or self.environment})"

    def clean(self) -> None:
        if not (self.name or self.labels or self.facts):
            raise ValidationError("Name a host, a label or a fact.")
        with blaming("name"):
            validate_host_pattern(self.name)
        if self.facts and self.environment_id and not Setup.of(self.environment).open_to_claims:
            problem = f"A host can say anything in its facts, and {self.environment} is not open to claims."
            raise ValidationError({"facts": f"{problem} Match on a label, or open that environment."})


class HostConfig(models.Model):
    """Where a host stands with its configuration."""

    host = models.OneToOneField(Host, models.CASCADE, primary_key=True, related_name="config")
    managed = models.BooleanField(default=False, help_text="Whether its agent runs with --configure.")
    session = models.CharField(max_length=64, blank=True, help_text="The agent's session that last said so.")
    noop = models.BooleanField(default=False)
    paused_until = models.DateTimeField(null=True, blank=True)
    pause_ends = models.FloatField(default=0, editable=False, help_text="By the listening clock. No run is due before.")
    pause_reason = models.TextField(blank=True)
    pause_order = models.JSONField(default=dict, blank=True, help_text="A PauseOrder that its agent has yet to obey.")
    claimed_environment = models.CharField(max_length=256, blank=True)
    facts = models.JSONField(default=dict, blank=True)

    run_order = models.BigIntegerField(default=0, help_text="The change index at which a run was last asked for.")
    render_order = models.BigIntegerField(default=0, help_text="The same, for a list that its templates read.")
    order_done = models.BigIntegerField(default=0)
    basis = models.JSONField(
        default=list, blank=True, help_text="Its environment and labels when one was last ordered."
    )
    last_run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="+")
    judged_from = models.BigIntegerField(default=0, help_text="Runs up to this one open no finding.")
    awaited_from = models.FloatField(default=clocks.listened, editable=False, help_text="The next run is timed so.")
    overdue = models.BooleanField(default=False)

    secret_paths = models.JSONField(
        default=dict, blank=True, help_text="Where it may hold a secret: of which environment, and why that stays."
    )
    leaving = models.BooleanField(default=False, help_text="Its agent has yet to clear up after a move.")

    # What it may fetch, for as long as it stays in that environment.
    granted_in = models.ForeignKey(Environment, models.SET_NULL, null=True, blank=True, related_name="+")
    plugins = models.JSONField(default=list, blank=True)
    sources = SealedJSONField(default=list, blank=True)
    services = models.JSONField(default=list, blank=True, help_text="The names that its last catalog grants.")

    # What its output may quote, also after it has moved.
    secrets = models.JSONField(default=list, blank=True, help_text="The IDs of the values that it has been given.")
    sensitive_services = models.JSONField(default=list, blank=True, help_text="Their IDs.")

    def __str__(self) -> str:
        return str(self.host)

    @classmethod
    def of(cls, host: Host) -> "HostConfig":
        """Not saved yet, if the host has never asked for a catalog."""
        config = cls.objects.filter(host=host).first() or cls()
        config.host = host
        return config

    @property
    def is_paused(self) -> bool:
        """The host's own clock ends a pause, and its agent then says so."""
        return self.paused_until is not None


class Fact(models.Model):
    """One leaf of a host's facts, for searching."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="+")
    name = models.CharField(max_length=256, db_index=True)
    value = models.TextField()

    class Meta:
        ordering = ["name", "value", "id"]

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


class Departure(models.Model):
    """What a host last had from an environment that it has left."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="departures")
    environment = models.CharField(max_length=253)
    revision = models.ForeignKey(Revision, models.PROTECT, related_name="+")
    labels = models.JSONField(default=dict, help_text="The host's, which chose its groups in that revision.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["host", "environment"], name="one_departure")]

    def __str__(self) -> str:
        return f"{self.host} from {self.environment}"


def live_agent(host: str) -> models.QuerySet[Agent]:
    """A subquery, given the outer field that holds the host. Only Trimtab's own agent makes runs."""
    return Agent.objects.own().filter(host=models.OuterRef(host), liveness=Liveness.ALIVE)


def running_agent(host: str) -> models.QuerySet[Agent]:
    """One that has said goodbye counts as alive until it has missed its heartbeats, but will fetch nothing."""
    return live_agent(host).exclude(run__gt=0, session="")
