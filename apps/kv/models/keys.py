import sys
from typing import Any

from django.db import models

from apps.core.sealed_fields import SealedBinaryField
from trimtab_agent.shared.kv import Entry

KEYS_TOPIC = "keys"  # one for them all: a row's `modify_index` says which have changed
_SURROGATES = range(0xD800, 0xE000)


class NameField(models.TextField):
    """Sorts by its bytes in any locale, as in Consul. The keys under a prefix are then one range of the index."""

    def db_type(self, connection: Any) -> str:
        return 'text COLLATE "C"' if connection.vendor == "postgresql" else "text"


def first_name_after(prefix: str) -> str | None:
    """The least that sorts after all that begin with the prefix, if any does."""
    if not (stem := prefix.rstrip(chr(sys.maxunicode))):
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(_SURROGATES.stop if following in _SURROGATES else following)


class KeyQuerySet(models.QuerySet["Key"]):
    def existing(self) -> "KeyQuerySet":
        return self.filter(deleted=False)

    def under(self, prefix: str) -> "KeyQuerySet":
        """Unlike `startswith`, it uses the index, and tells cases apart on SQLite."""
        end = first_name_after(prefix)
        return self.filter(name__gte=prefix, **({"name__lt": end} if end else {}))


class Key(models.Model):
    """Only `apps.kv.store` writes these. A deleted one stays for a while, as a tombstone."""

    name = NameField(primary_key=True)
    flags = models.CharField(max_length=20, default="0", help_text="In digits: no database has unsigned 64 bits.")
    lock_index = models.BigIntegerField(default=0)
    session = models.CharField(max_length=36, blank=True, help_text="The ID of the one that holds it.")
    create_index = models.BigIntegerField()
    modify_index = models.BigIntegerField(db_index=True)
    deleted = models.BooleanField(default=False)
    modified_at = models.DateTimeField()
    modified_by = models.TextField()
    value = SealedBinaryField(blank=True)  # last, so that SQLite reads the others without it

    objects = KeyQuerySet.as_manager()

    class Meta:
        ordering = ["name"]
        indexes = [
            models.Index(fields=["session"], condition=models.Q(session__gt=""), name="held_keys"),
            models.Index(fields=["modified_at"], condition=models.Q(deleted=True), name="tombstones"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def entry(self) -> Entry:
        value, flags = bytes(self.value), int(self.flags)
        indexes = self.create_index, self.modify_index
        return Entry(self.name, value, flags, self.lock_index, self.session, *indexes, self.deleted)
