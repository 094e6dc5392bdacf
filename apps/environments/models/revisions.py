from django.db import models

from apps.core.sealed_fields import SealedBinaryField

SHORT_ID = 12


class Blob(models.Model):
    """One file's bytes. They are in the database so that every server process, and a backup, has them."""

    sha256 = models.CharField(max_length=64, primary_key=True)
    content = SealedBinaryField()
    sensitive = models.BooleanField(default=False, help_text="Whether any revision has ever used it as a secret.")

    def __str__(self) -> str:
        return self.sha256


class Revision(models.Model):
    """A folder as it was pushed. Its ID follows from its content, so it never changes."""

    id = models.CharField(max_length=64, primary_key=True)
    files = models.JSONField(help_text="Each path's SHA-256.")

    def __str__(self) -> str:
        return self.id[:SHORT_ID]

    def read(self) -> dict[str, bytes]:
        blobs = dict(Blob.objects.filter(pk__in=set(self.files.values())).values_list("sha256", "content"))
        return {path: blobs[digest] for path, digest in self.files.items()}
