"""What a migration needs to encrypt columns that hold values already."""

import base64
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings
from django.db.migrations import AlterField
from django.db.migrations.operations.base import Operation

from apps.core import sealing
from apps.core.resealing import rewrite
from apps.core.sealed_fields import SealedBinaryField, SealedField


class SealFields(Operation):
    """Turns plain fields into sealed ones, within the migration's transaction. Depend on core's 0005."""

    reversible = False
    reduces_to_sql = False

    def __init__(self, model_name: str, **fields: SealedField) -> None:
        self.model_name, self.fields = model_name, fields

    def describe(self) -> str:
        return f"Encrypt {', '.join(self.fields)} of {self.model_name}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        for name, field in self.fields.items():
            AlterField(self.model_name, name, field).state_forwards(app_label, state)

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        old, new = (state.apps.get_model(app_label, self.model_name) for state in (from_state, to_state))
        fields = [new._meta.get_field(name) for name in self.fields]
        if schema_editor.connection.vendor == "postgresql":
            _make_bytea(schema_editor, new, fields)
        else:  # SQLite makes the table anew from the model, so one change brings the others with it
            schema_editor.alter_field(new, old._meta.get_field(fields[0].name), fields[0])
        if rewrite(new, fields, SealedField.seal):
            index = to_state.apps.get_model("core", "ChangeIndex").objects
            sealing.require_key(index.get_or_create(pk=1)[0].key_fingerprint)
            index.update(key_fingerprint=sealing.fingerprint(settings.SECRET_KEY))
        # Also with no rows, since deleted ones linger too.
        to_state.apps.get_model("core", "Residue").objects.get_or_create(table=new._meta.db_table)


def _make_bytea(schema_editor: Any, model: Any, fields: list[SealedField]) -> None:
    connection, quote = schema_editor.connection, schema_editor.quote_name
    columns = [quote(field.column) for field in fields if not isinstance(field, SealedBinaryField)]
    connection.check_constraints()  # PostgreSQL alters no table whose checks still wait for the commit
    changes = ", ".join(f"ALTER {column} TYPE bytea USING convert_to({column}::text, 'UTF8')" for column in columns)
    if changes:
        schema_editor.execute(f"ALTER TABLE {quote(model._meta.db_table)} {changes}")


def open_fernet(sealed: str, purpose: str) -> str | None:
    """A value as release 1 encrypted it. None if that was under a key that has been replaced since."""
    cipher = Fernet(base64.urlsafe_b64encode(sealing.derive(settings.SECRET_KEY, purpose)))
    try:
        return cipher.decrypt(sealed).decode()
    except InvalidToken:
        return None
