from typing import Any

from django.db import connection, models
from django.urls import reverse
from django.utils import timezone

from apps.agents.models import Agent, Host
from apps.core.actor import Actor, Role
from apps.core.hours import hour_of
from apps.core.models import History
from apps.core.sealed_fields import SealedJSONField, SealedTextField
from apps.environments.models.revisions import SHORT_ID
from apps.environments.models.rollouts import Rollout
from trimtab_agent.shared import runs
from trimtab_agent.shared.masking import PLUGIN_FAULT

MAY_HAVE_CORRECTIONS = (runs.FAILED, runs.CORRECTIVE)


def events_for(actor: Actor, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Content and commands' output can hold a secret that nobody marked as one, so a viewer gets neither."""
    if actor.has(Role.OPERATOR):
        return events
    hidden = {"before": None, "after": None, "diff": ""}
    return [event | hidden | {"message": event["message"].partition("\n")[0]} for event in events]


class RunQuerySet(models.QuerySet["Run"]):
    def own(self) -> "RunQuerySet":
        """Those of Trimtab's own agent, which delivers them in order, whatever any clock says."""
        return self.filter(source=Run.Source.TRIMTAB).order_by("-id")

    def whole(self) -> "RunQuerySet":
        return self.exclude(trigger__in=runs.PARTIAL_TRIGGERS)

    def in_brief(self) -> "RunQuerySet":
        return self.defer("events", "logs")

    def environment_names(self) -> list[str]:
        """Of all runs. It hops along an index from one name to the next, where DISTINCT would read every run."""
        next_after = f"SELECT MIN(environment) FROM {Run._meta.db_table} WHERE environment >"
        with connection.cursor() as cursor:
            cursor.execute(
                f"WITH RECURSIVE hop(name) AS ({next_after} '' "
                f"UNION ALL SELECT ({next_after} hop.name) FROM hop WHERE name IS NOT NULL) "
                "SELECT name FROM hop WHERE name IS NOT NULL"
            )
            return [name for (name,) in cursor.fetchall()]


class Run(History):
    """One pass of an agent over its host's resources."""

    class Source(models.TextChoices):
        TRIMTAB = "trimtab"
        PUPPET = "puppet"

    report_id = models.UUIDField()
    host = models.ForeignKey(Host, models.CASCADE, related_name="runs")
    source = models.CharField(max_length=16, choices=Source, default=Source.TRIMTAB)
    agent = models.ForeignKey(
        Agent, models.CASCADE, null=True, blank=True, related_name="runs", help_text="If it is a watched one."
    )
    environment = models.CharField(max_length=253)
    rollout = models.ForeignKey(Rollout, models.SET_NULL, null=True, blank=True, related_name="runs")
    revision = models.CharField(max_length=64, blank=True, db_index=True)
    trigger = models.CharField(max_length=256)
    finished_at = models.DateTimeField()
    received_at = models.DateTimeField(default=timezone.now, db_index=True)
    heard = models.FloatField(null=True, editable=False, help_text="The listening clock when a cached run arrived.")
    ordered_at = models.DateTimeField(
        db_index=True, help_text="Its place in lists: when it arrived or, for Puppet's, when it began."
    )
    seconds = models.FloatField()
    state = models.CharField(max_length=16, choices=[(each, each.title()) for each in (*runs.STATES, runs.UNCHANGED)])
    noop = models.BooleanField(default=False)
    cached_since = models.DateTimeField(null=True, blank=True, help_text="It used the catalog that it got then.")
    resources = models.BigIntegerField(default=0)
    counts = models.JSONField(default=dict)
    pending_corrective = models.BigIntegerField(default=0, help_text="Pending events that would put something back.")
    summary = models.TextField(blank=True, help_text="Of a failed run: the first thing that went wrong.")
    error = SealedTextField(blank=True, help_text="What kept it from going through its resources.")
    warnings = SealedJSONField(default=list, blank=True)
    loop = models.JSONField(default=list, blank=True, help_text="The environments that it was sent round.")
    events = SealedJSONField(default=list, blank=True)
    logs = SealedJSONField(default=list, blank=True)

    objects = RunQuerySet.as_manager()

    class Meta:
        ordering = ["-ordered_at", "-id"]
        constraints = [models.UniqueConstraint(fields=["host", "report_id"], name="one_run_a_report")]
        indexes = [
            models.Index(fields=["agent", "ordered_at"]),
            models.Index(fields=["host", "finished_at", "state"], name="runs_of_a_host_by_time"),
            # Counts are read from these alone.
            models.Index(fields=["finished_at", "state", "source"]),
            models.Index(fields=["environment", "finished_at", "state", "source", "host", "id"]),
            models.Index(fields=["state", "id"]),
            models.Index(
                fields=["id", "finished_at", "environment", "host", "state"],
                condition=models.Q(state__in=MAY_HAVE_CORRECTIONS),
                name="runs_that_may_have_corrections",
            ),
            models.Index(fields=["ordered_at"], condition=~models.Q(summary=""), name="runs_with_a_summary"),
        ]

    def __str__(self) -> str:
        return f"Run on {self.host}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self._state.adding:
            RunTally.add(self)
        super().save(*args, **kwargs)

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.pk])

    def events_for(self, actor: Actor) -> list[dict[str, Any]]:
        events = events_for(actor, self.events)
        if self.is_own or actor.has(Role.OPERATOR):
            return events
        return [event | {"message": ""} for event in events]  # Puppet quotes the values there

    def error_for(self, actor: Actor) -> str:
        is_plugins = self.is_own and PLUGIN_FAULT.match(self.error)
        return self.error.partition("\n")[0] if is_plugins and not actor.has(Role.OPERATOR) else self.error

    def logs_for(self, actor: Actor) -> list[dict[str, Any]] | None:
        return self.logs if actor.has(Role.OPERATOR) else None

    @property
    def is_own(self) -> bool:
        return self.source == self.Source.TRIMTAB

    @property
    def short_revision(self) -> str:
        return self.revision[:SHORT_ID] if self.is_own else self.revision

    @property
    def tally(self) -> list[str]:
        marks = [word for word, holds in (("noop", self.noop), ("cached catalog", self.cached_since)) if holds]
        return [
            *(f"{self.counts[name]} {name}" for name in (*runs.STATES, runs.SKIPPED) if self.counts.get(name)),
            *marks,
        ]


class RunTally(models.Model):
    """How many runs of one sort finished in an hour. A large fleet makes too many to count for each chart."""

    SORTED_BY = ("environment", "source", "state")

    hour = models.DateTimeField()
    environment = models.CharField(max_length=253)
    source = models.CharField(max_length=16)
    state = models.CharField(max_length=16)
    runs = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["hour", "environment", "source", "state"], name="one_run_tally")]

    def __str__(self) -> str:
        return f"{self.runs} {self.state} in {self.environment} at {self.hour}"

    @classmethod
    def add(cls, run: Run) -> None:
        """Within `writing`."""
        hour, sort = hour_of(run.finished_at), {name: getattr(run, name) for name in cls.SORTED_BY}
        if not cls.objects.filter(hour=hour, **sort).update(runs=models.F("runs") + 1):
            cls.objects.create(hour=hour, **sort, runs=1)


class Correction(models.Model):
    """A resource that a run had to put back."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="corrections")
    type = models.CharField(max_length=256)
    path = models.TextField()

    def __str__(self) -> str:
        return f"{self.type}:{self.path}"


class Leftover(models.Model):
    """Something that a rollout did before it was abandoned, and that this run did not undo."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="leftovers")
    type = models.CharField(max_length=256)
    path = models.TextField()
    why = models.TextField()

    def __str__(self) -> str:
        return f"{self.type}:{self.path}"
