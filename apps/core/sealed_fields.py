"""Model fields whose values are encrypted in the database, and plain in Python.

The database cannot search or sort them. An empty value is stored as it is, so a query can still ask for that.
"""

import json
from typing import Any

from django.core.exceptions import FieldError
from django.db import models
from django.db.models.lookups import Exact, IsNull

from apps.core import sealing


class Stored(bytes):
    """A column's bytes, which a sealed field writes back as they are."""


class SealedField(models.Field):
    EMPTY: tuple[bytes, ...] = (b"",)

    def to_bytes(self, value: Any) -> bytes:
        raise NotImplementedError

    def from_bytes(self, clear: bytes) -> Any:
        raise NotImplementedError

    def seal(self, clear: bytes, key: str | None = None) -> bytes:
        return clear if clear in self.EMPTY else sealing.encrypt(clear, key)

    def unseal(self, stored: bytes) -> bytes:
        return stored if stored in self.EMPTY else sealing.decrypt(stored)

    def get_internal_type(self) -> str:
        return "BinaryField"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        if value is None or hasattr(value, "as_sql"):
            return value
        return bytes(value) if isinstance(value, Stored) else self.seal(self.to_bytes(value))

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return None if value is None else self.from_bytes(self.unseal(bytes(value)))

    def get_lookup(self, lookup_name: str) -> Any:
        if lookup_name not in ("exact", "isnull"):
            raise FieldError(f"{self} is encrypted, so the database cannot search it.")
        return _IsEmpty if lookup_name == "exact" else IsNull

    def get_transform(self, name: str) -> Any:
        raise FieldError(f"{self} is encrypted, so the database cannot look into it.")


class _IsEmpty(Exact):
    def get_prep_lookup(self) -> Any:
        field = self.lhs.output_field
        if self.rhs is not None and field.to_bytes(self.rhs) not in field.EMPTY:
            raise FieldError(f"{field} is encrypted, so the database can compare it only with an empty value.")
        return self.rhs


class SealedTextField(SealedField, models.TextField):
    def to_bytes(self, value: Any) -> bytes:
        return str(value).encode()

    def from_bytes(self, clear: bytes) -> str:
        return clear.decode()


class SealedJSONField(SealedField, models.JSONField):
    EMPTY = (b"{}", b"[]")

    def to_bytes(self, value: Any) -> bytes:
        return json.dumps(value, cls=self.encoder, allow_nan=False, separators=(",", ":")).encode()

    def from_bytes(self, clear: bytes) -> Any:
        return json.loads(clear, cls=self.decoder)


class SealedBinaryField(SealedField, models.BinaryField):
    def to_bytes(self, value: Any) -> bytes:
        return bytes(value)

    def from_bytes(self, clear: bytes) -> bytes:
        return clear


def sealed_fields(model: type[models.Model]) -> list[SealedField]:
    return [field for field in model._meta.local_concrete_fields if isinstance(field, SealedField)]
