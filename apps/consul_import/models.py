from django.db import models
from django.utils.crypto import salted_hmac

from apps.core.sealed_fields import SealedTextField


class Copy(models.Model):
    """How both sides stood when a thing was last copied, by which the next import tells who has changed it."""

    kind = models.CharField(max_length=8)
    name = models.TextField(help_text="Its ID in Consul.")
    label = models.TextField(blank=True)
    # Digests. They are sealed, since a short value could be guessed from one.
    in_consul = SealedTextField()
    in_trimtab = SealedTextField()

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "copies"
        constraints = [models.UniqueConstraint(fields=["kind", "name"], name="one_copy_of_a_thing")]

    def __str__(self) -> str:
        return f"{self.kind} {self.label or self.name}"

    @property
    def version(self) -> str:
        return outward(self.in_consul)


def outward(mark: str) -> str:
    """What a caller may see of a digest."""
    return mark and salted_hmac(__name__, mark).hexdigest()[:16]
