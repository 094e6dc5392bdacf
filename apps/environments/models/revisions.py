import hmac
import secrets
from collections.abc import Callable

from django.db import models

from apps.core.sealed_fields import SealedBinaryField, SealedJSONField, SealedTextField

SHORT_ID = 12


class BlobSalt(models.Model):
    """The one row hides blobs' SHA-256s, by which a copy of the database would confirm a guess at a password."""

    value = SealedTextField(editable=False)

    def __str__(self) -> str:
        return "The blobs' salt"


def blob_keys() -> Callable[[str], str]:
    """Gives a blob's key for its SHA-256. The first call, which a push makes within `writing`, picks the salt."""
    salt = BlobSalt.objects.get_or_create(pk=1, defaults={"value": secrets.token_hex()})[0].value.encode()
    return lambda sha256: hmac.digest(salt, sha256.encode(), "sha256").hex()


class Blob(models.Model):
    """One file's bytes. They are in the database so that every server process, and a backup, has them."""

    key = models.CharField(max_length=64, primary_key=True)
    content = SealedBinaryField()
    sensitive = models.BooleanField(default=False, help_text="Whether any revision has ever used it as a secret.")

    def __str__(self) -> str:
        return self.key

    @classmethod
    def read(cls, sha256: str) -> bytes:
        return bytes(cls.objects.get(pk=blob_keys()(sha256)).content)


class Revision(models.Model):
    """A folder as it was pushed. Its ID follows from its content, so it never changes."""

    id = models.CharField(max_length=64, primary_key=True)
    files = SealedJSONField(help_text="Each path's SHA-256.")

    def __str__(self) -> str:
        return self.id[:SHORT_ID]

    def read(self) -> dict[str, bytes]:
        keys = dict(zip(self.files, map(blob_keys(), self.files.values()), strict=True))
        blobs = dict(Blob.objects.filter(pk__in=set(keys.values())).values_list("key", "content"))
        return {path: bytes(blobs[key]) for path, key in keys.items()}
