from django.db import models
from django.utils import timezone

from trimtab_agent.shared.sessions import DELETE, LONGEST_LOCK_DELAY, NANOSECONDS, RELEASE

SESSIONS_TOPIC = "sessions"
EVERY_KEY = ""


def sessions_topic(node: str) -> str:
    return f"{SESSIONS_TOPIC}/{node.lower()}"


class Countdown(models.Model):
    """A wait by the listening clock that is never short.

    A reading is some way behind the moment when it is read. So the wait counts from the next one: see `countdowns`.
    """

    seconds = models.FloatField(null=True, help_text="None for no end.")
    set_at = models.FloatField(help_text="The clock's reading when the wait was last set.")
    due = models.FloatField(null=True, db_index=True, help_text="None until the clock has moved on from `set_at`.")

    class Meta:
        abstract = True


class Session(Countdown):
    """It counts down from its last renewal."""

    id = models.CharField(primary_key=True, max_length=36)
    name = models.TextField(blank=True)
    node = models.TextField()
    node_key = models.TextField(db_index=True, help_text="The node's name in lower case.")
    ttl = models.TextField(blank=True, help_text="As the caller wrote it.")
    lock_delay_ns = models.BigIntegerField()
    behavior = models.CharField(max_length=8, choices=[(each, each) for each in (RELEASE, DELETE)])
    checks = models.JSONField(default=list)
    node_checks = models.JSONField(default=list)
    service_checks = models.JSONField(default=list)
    create_index = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    began = models.FloatField(help_text="By the listening clock.")
    last_check_change = models.BigIntegerField(help_text="The newest row of the checks' history when it began.")

    class Meta:
        ordering = ["create_index", "id"]

    def __str__(self) -> str:
        return f"the session {self.name or self.id} on {self.node}"

    @property
    def check_ids(self) -> list[str]:
        return list(dict.fromkeys([*self.checks, *self.node_checks, *self.service_checks]))

    @property
    def lock_delay(self) -> float:
        return min(self.lock_delay_ns / NANOSECONDS, LONGEST_LOCK_DELAY)


class LockDelay(Countdown):
    """Nobody acquires the key until it is over."""

    key = models.TextField(primary_key=True, help_text="Empty for every key.")
    why = models.TextField()
    session = models.CharField(max_length=36, blank=True, help_text="One that a restore ended, if it waits for that.")
    node = models.TextField(blank=True, help_text="That session's.")

    def __str__(self) -> str:
        return self.key or "every key"


class LostLock(models.Model):
    """A lock that its holder did not give up."""

    key = models.TextField()
    node = models.TextField()
    session_name = models.TextField(blank=True)
    why = models.TextField()
    at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["node", "at"], name="lost_locks_of_a_node")]

    def __str__(self) -> str:
        return self.key
