from django.db import models

from apps.agents.models import Host
from apps.environments.models.revisions import Revision
from apps.environments.models.rollouts import Rollout


class Erasure(models.Model):
    """A rollout has made resources sensitive, so what was stored of them before has to go."""

    environment = models.CharField(max_length=253, help_text="By name, as in runs, which outlast it.")
    rollout = models.ForeignKey(Rollout, models.SET_NULL, null=True, related_name="+")
    keys = models.JSONField(null=True, help_text="Null until they have been read from the rollout's revision.")
    next_run = models.BigIntegerField(null=True, help_text="It goes back from this one. Null once it is done.")

    def __str__(self) -> str:
        return f"Erasure in {self.environment}"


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
