"""A file's SHA-256 would confirm a guess at its content, so none stays in clear."""

import hmac
import secrets
from typing import Any

from django.db import migrations, models

from apps.core.sealed_fields import SealedJSONField, SealedTextField
from apps.core.sealing_migrations import SealFields


def salt_keys(apps: Any, _: object) -> None:
    blob = apps.get_model("environments", "Blob")
    if digests := list(blob.objects.values_list("pk", flat=True)):
        salt = apps.get_model("environments", "BlobSalt").objects.create(pk=1, value=secrets.token_hex()).value
        for digest in digests:
            blob.objects.filter(pk=digest).update(key=hmac.digest(salt.encode(), digest.encode(), "sha256").hex())
        apps.get_model("core", "Residue").objects.get_or_create(table=blob._meta.db_table)


class Migration(migrations.Migration):
    dependencies = [("environments", "0009_erase_what_was_marked")]

    operations = [
        migrations.CreateModel(
            "BlobSalt",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("value", SealedTextField(editable=False)),
            ],
        ),
        migrations.RenameField("blob", "sha256", "key"),
        SealFields("revision", files=SealedJSONField(help_text="Each path's SHA-256.")),
        SealFields("hostconfig", sources=SealedJSONField(blank=True, default=list)),
        migrations.RunPython(salt_keys),
    ]
