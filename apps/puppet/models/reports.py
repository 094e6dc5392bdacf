from typing import TypeVar

from django.db import models
from django.db.models import Case, F, Value, When
from django.utils import timezone

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Host
from apps.core import clocks
from apps.core.sealed_fields import SealedBinaryField
from apps.environments.models import Run
from apps.environments.models.runs import RunQuerySet
from apps.puppet.parsing.failures import FACTER_ERROR

SILENT = "silent"
_Row = TypeVar("_Row", bound=models.Model)


class WithoutContent(models.Manager[_Row]):
    def get_queryset(self) -> models.QuerySet[_Row]:
        return super().get_queryset().defer("content")


class WaitingReport(models.Model):
    """A body as Puppet posted it. The row goes once it has been read."""

    received_at = models.DateTimeField(default=timezone.now)
    sender = models.TextField()
    node = models.CharField(max_length=253, blank=True, help_text="As its first lines have it.")
    size = models.BigIntegerField()
    stored_size = models.BigIntegerField(db_index=True)
    attempts = models.PositiveIntegerField(default=0)
    heard = models.FloatField(default=clocks.listened, editable=False, help_text="Its arrival, by the listening clock.")
    claim_ends = models.FloatField(default=0, editable=False, help_text="Until this uptime, a worker is reading it.")
    content = SealedBinaryField(help_text="Compressed with zlib.")

    objects = WithoutContent["WaitingReport"]()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"report {self.pk}"


class UnreadableReport(models.Model):
    """A post that gave no run."""

    received_at = models.DateTimeField(default=timezone.now)
    sender = models.TextField()
    node = models.CharField(max_length=253, blank=True, help_text="As its first lines have it.")
    size = models.BigIntegerField()
    reason = models.TextField()
    kept_since = models.FloatField(default=clocks.uptime, editable=False)
    has_body = models.BooleanField(default=False, help_text="That of a refused post is not kept.")
    content = SealedBinaryField(default=b"", help_text="Compressed with zlib.")

    objects = WithoutContent["UnreadableReport"]()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"unreadable report {self.pk}"


class NodeQuerySet(models.QuerySet["Node"]):
    def in_service(self) -> "NodeQuerySet":
        return self.filter(agent__revoked_at=None)

    def in_full(self) -> "NodeQuerySet":
        related = self.select_related("agent__host__environment", "last_run")
        return related.defer("last_run__events", "last_run__logs")

    def with_state(self) -> models.QuerySet:
        """Silence outranks whatever the last run said."""
        state = Case(
            When(agent__liveness=Liveness.ALIVE, then=F("last_run__state")),
            default=Value(SILENT),
            output_field=models.CharField(),
        )
        return self.in_full().annotate(state=state)


class Node(models.Model):
    """Where a Puppet agent stands. Its host is its agent's, which an alias can change."""

    agent = models.OneToOneField(Agent, models.CASCADE, primary_key=True, related_name="puppet_node")
    last_run = models.ForeignKey(Run, models.RESTRICT, related_name="+", help_text="The newest.")
    # These four are its `ordering.Timeline`.
    heard = models.FloatField(default=clocks.listened, db_index=True, editable=False)
    started = models.FloatField(default=0, editable=False)
    old_started = models.FloatField(null=True, editable=False)
    old_heard = models.FloatField(default=0, editable=False)
    silent_with_site = models.BooleanField(default=False, help_text="It fell silent together with many others.")
    returned = models.FloatField(null=True, editable=False, help_text="When it last came back from such a silence.")

    objects = NodeQuerySet.as_manager()

    def __str__(self) -> str:
        return self.agent.name

    @property
    def facter_error(self) -> str:
        return next((each for each in self.last_run.warnings if each.startswith(FACTER_ERROR)), "")

    @property
    def host(self) -> Host:
        return self.agent.host

    def runs(self) -> RunQuerySet:
        return Run.objects.in_brief().filter(agent=self.agent_id)
