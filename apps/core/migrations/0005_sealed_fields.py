from django.db import migrations, models

from apps.core.sealed_fields import SealedJSONField
from apps.core.sealing_migrations import SealFields


class Migration(migrations.Migration):
    dependencies = [("core", "0004_submission")]

    operations = [
        migrations.CreateModel("Residue", [("table", models.TextField(primary_key=True, serialize=False))]),
        migrations.AddField(
            "changeindex",
            "key_fingerprint",
            models.CharField(
                blank=True,
                editable=False,
                help_text="Of the secret key. A writer with another is refused.",
                max_length=64,
            ),
        ),
        SealFields("auditentry", detail=SealedJSONField(blank=True, default=dict)),
    ]
