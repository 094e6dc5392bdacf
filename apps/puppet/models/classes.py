from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower

from apps.agents.models import Environment
from apps.core.actor import Actor, Role
from apps.core.sealed_fields import SealedJSONField
from apps.core.validators import validate_name
from apps.puppet.enc.syntax import validate_classes, validate_parameters


class ClassSetQuerySet(models.QuerySet["ClassSet"]):
    def visible_to(self, actor: Actor) -> "ClassSetQuerySet":
        """Parameters often hold passwords, so only those who may set them see them."""
        rows = self.select_related("environment")
        return rows if actor.has(Role.ADMIN) else rows.filter(environment__name__in=actor.deploys)


class ClassSet(models.Model):
    """What the node classifier gives every node of an environment, or one node."""

    environment = models.OneToOneField(Environment, models.CASCADE, null=True, blank=True, related_name="+")
    # By name, because a new node needs its classes before its first report makes it a host.
    host = models.CharField(
        max_length=253, blank=True, validators=[validate_name], help_text="Its name or certname. It need not exist yet."
    )
    classes = SealedJSONField(default=dict, blank=True, validators=[validate_classes])
    parameters = SealedJSONField(default=dict, blank=True, validators=[validate_parameters])
    class_names = models.TextField(blank=True, editable=False, help_text="In clear, for searching.")

    objects = ClassSetQuerySet.as_manager()

    class Meta:
        ordering = ["host", "environment__name"]
        constraints = [
            models.UniqueConstraint(
                Lower("host"),
                condition=Q(environment=None),
                name="one_class_set_a_host",
                violation_error_message="This host has classes already. Change those.",
            )
        ]

    def __str__(self) -> str:
        return f"host {self.host}" if self.host else f"environment {self.environment}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.class_names = " ".join(sorted(self.classes))
        super().save(*args, **kwargs)

    def clean(self) -> None:
        if bool(self.host) == bool(self.environment_id):
            raise ValidationError("Name an environment or a host, and not both.")
        if not (self.classes or self.parameters):
            raise ValidationError("Give a class or a parameter.")
