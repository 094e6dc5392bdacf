import uuid

from django.db import models


class Install(models.Model):
    """One row, whose ID is in every guest's mark. A backup holds it, so a restored server is the same install."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)

    def __str__(self) -> str:
        return str(self.pk)

    @classmethod
    def current(cls) -> "Install":
        """Within `writing`, so that only one is ever made."""
        return cls.objects.first() or cls.objects.create()
