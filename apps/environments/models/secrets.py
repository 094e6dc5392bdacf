import uuid

from django.db import models
from django.utils import timezone

from apps.agents.models import Environment
from apps.core.sealed_fields import SealedTextField
from apps.core.snapshots import Tracked
from apps.environments.models.rollouts import Rollout


class Erasure(models.Model):
    """A rollout has made resources sensitive, so what was stored of them before has to go."""

    environment = models.CharField(max_length=253, help_text="By name, as in runs, which outlast it.")
    rollout = models.ForeignKey(Rollout, models.SET_NULL, null=True, related_name="+")
    keys = models.JSONField(null=True, help_text="Null until they have been read from the rollout's revision.")
    next_run = models.BigIntegerField(null=True, help_text="It goes back from this one. Null once it is done.")

    def __str__(self) -> str:
        return f"Erasure in {self.environment}"


class Secret(models.Model):
    """One value of a secret. The value never changes: hosts keep the earlier one until a rollout reaches them."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    environment = models.ForeignKey(Environment, models.CASCADE, related_name="secrets")
    key = models.CharField(max_length=128)
    value = SealedTextField(editable=False)
    is_current = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now, help_text="When the key was first set.")
    updated_at = models.DateTimeField(default=timezone.now)
    updated_by = models.TextField()

    tracked = Tracked(named_by="key")

    class Meta:
        ordering = ["key", "-updated_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["environment", "key"], condition=models.Q(is_current=True), name="one_current_value_a_secret"
            )
        ]

    def __str__(self) -> str:
        return f"{self.key} in {self.environment}"

    @classmethod
    def current_in(cls, environment: Environment) -> models.QuerySet["Secret"]:
        return environment.secrets.filter(is_current=True).defer("value")
