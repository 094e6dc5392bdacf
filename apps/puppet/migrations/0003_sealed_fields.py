from typing import Any

from django.db import migrations, models

from apps.core.sealed_fields import SealedBinaryField, SealedJSONField
from apps.core.sealing_migrations import SealFields
from apps.puppet.enc.syntax import validate_classes, validate_parameters


def name_classes(apps: Any, _: Any) -> None:
    for row in apps.get_model("puppet", "ClassSet").objects.all():
        row.class_names = " ".join(sorted(row.classes))
        row.save(update_fields=["class_names"])


class Migration(migrations.Migration):
    dependencies = [("puppet", "0002_listening_time"), ("core", "0005_sealed_fields")]

    operations = [
        migrations.AddField(
            "classset",
            "class_names",
            models.TextField(blank=True, editable=False, help_text="In clear, for searching."),
        ),
        migrations.RunPython(name_classes),
        SealFields(
            "classset",
            classes=SealedJSONField(blank=True, default=dict, validators=[validate_classes]),
            parameters=SealedJSONField(blank=True, default=dict, validators=[validate_parameters]),
        ),
        SealFields("waitingreport", content=SealedBinaryField(help_text="Compressed with zlib.")),
        SealFields("unreadablereport", content=SealedBinaryField(default=b"", help_text="Compressed with zlib.")),
    ]
