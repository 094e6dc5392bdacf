import msgspec
from django.db import models

from apps.hypervisors.scheduler.settings import Settings


class EvidenceRecord(models.Model):
    """One record of `scheduler.evidence.records`."""

    class Kind(models.TextChoices):
        FLEET = "fleet"
        HOST = "host"
        IMAGE = "image"
        TENANT = "tenant"

    kind = models.CharField(max_length=8, choices=Kind)
    subject = models.TextField(blank=True)
    data = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "subject"], name="one_record_a_subject")]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}"


class SchedulerSettings(models.Model):
    """One row. It holds only what differs from the defaults, so that better defaults reach every install."""

    changed = models.JSONField(default=dict, blank=True)

    class Meta:
        verbose_name = verbose_name_plural = "scheduler settings"

    def __str__(self) -> str:
        return "of the scheduler"

    def tracked_values(self) -> dict[str, object]:
        defaults = msgspec.to_builtins(Settings())
        return {name: self.changed.get(name, default) for name, default in defaults.items()}

    @classmethod
    def row(cls) -> "SchedulerSettings":
        return cls.objects.first() or cls()

    @classmethod
    def current(cls) -> Settings:
        changed = cls.objects.values_list("changed", flat=True).first() or {}
        return msgspec.convert({key: changed[key] for key in changed.keys() & Settings.__struct_fields__}, Settings)
