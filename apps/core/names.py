"""Names that people would take for one another."""

from collections.abc import Collection
from typing import ClassVar

from django.core.exceptions import ValidationError
from django.db import models


class CaselessName(models.Model):
    """Refuses a new name that differs from another only in case.

    It is no constraint, since pairs that are stored already must stay usable. Writers never overlap, so this is enough.
    """

    name_field: ClassVar[str] = "name"

    class Meta:
        abstract = True

    def validate_unique(self, exclude: Collection[str] | None = None) -> None:
        super().validate_unique(exclude)
        if self.name_field in (exclude or ()):
            return
        name = getattr(self, self.name_field)
        # Compared here, because SQLite folds only ASCII.
        stored = dict(type(self)._default_manager.values_list("pk", self.name_field))
        if stored.pop(self.pk, None) == name:
            return
        if twin := next((other for other in stored.values() if other.casefold() == name.casefold()), None):
            problem = f"The {self._meta.verbose_name} {twin} exists, and names cannot differ only in case."
            raise ValidationError({self.name_field: problem})
