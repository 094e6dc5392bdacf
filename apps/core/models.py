from typing import Any

from django.db import models
from django.utils import timezone

from apps.core.sealed_fields import SealedJSONField
from apps.core.sql import select


class ChangeIndex(models.Model):
    """One row. Every writer locks it first, so its value rises in commit order."""

    value = models.BigIntegerField(default=1)
    key_fingerprint = models.CharField(
        max_length=64, blank=True, editable=False, help_text="Of the secret key. A writer with another is refused."
    )

    class Meta:
        verbose_name_plural = "change index"

    def __str__(self) -> str:
        return str(self.value)


class Residue(models.Model):
    """A table whose earlier values, in clear or under an old key, may linger in the database's files."""

    table = models.TextField(primary_key=True)

    def __str__(self) -> str:
        return self.table


class Topic(models.Model):
    """Something that can be followed, and the index at which it last changed."""

    name = models.TextField(primary_key=True)
    index = models.BigIntegerField(db_index=True)

    def __str__(self) -> str:
        return self.name


class Cursor(models.Model):
    """How far a background job has followed the change index and the clock."""

    job = models.CharField(max_length=64, primary_key=True)
    index = models.BigIntegerField(default=0)
    at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.job

    def save(self, **_: Any) -> None:
        """In one statement, since two workers may both find that the row is missing."""
        Cursor.objects.bulk_create([self], update_conflicts=True, update_fields=["index", "at"], unique_fields=["job"])


class Clock(models.Model):
    """The reading of one of `apps.core.clocks`."""

    name = models.CharField(max_length=16, primary_key=True)
    seconds = models.FloatField()

    def __str__(self) -> str:
        return self.name


class Pulse(models.Model):
    """A sign of life from one kind of server process, or from the workers of one queue, or from one job."""

    process = models.CharField(max_length=64, primary_key=True)
    at = models.DateTimeField()
    uptime = models.FloatField(null=True, help_text="That clock's reading. None for a pulse from before an outage.")

    def __str__(self) -> str:
        return self.process


class Restore(models.Model):
    """A restore from a backup. Until an admin resumes, the server changes nothing on hosts by itself."""

    backup_taken_at = models.DateTimeField()
    restored_at = models.DateTimeField(default=timezone.now)
    index = models.BigIntegerField(help_text="The change index that it was raised to.")
    resumed_at = models.DateTimeField(null=True, blank=True)
    resumed_by = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"the backup of {self.backup_taken_at:%Y-%m-%d %H:%M} UTC"

    @classmethod
    def holding(cls) -> "Restore | None":
        return next(iter(select(cls, "resumed_at IS NULL ORDER BY id DESC LIMIT 1")), None)

    @classmethod
    def why_held(cls) -> str:
        restore = cls.holding()
        return f"The server was restored from {restore}, and waits for an admin to resume it." if restore else ""


class Submission(models.Model):
    """A form that was saved, so that sending it again saves nothing."""

    key = models.CharField(max_length=64, primary_key=True)
    at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.key


class History(models.Model):
    """A table that grows with time as well as with the fleet, so that its lists are too long to count."""

    class Meta:
        abstract = True


class AuditEntry(History):
    at = models.DateTimeField(default=timezone.now, db_index=True)
    actor_kind = models.CharField(max_length=16)
    actor = models.TextField()
    action = models.CharField(max_length=64)
    target = models.TextField(blank=True)
    host = models.CharField(max_length=253, blank=True, db_index=True)
    detail = SealedJSONField(default=dict, blank=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["host", "at"], name="audit_of_a_host")]
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.target}"
