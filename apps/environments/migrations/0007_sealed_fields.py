from django.db import migrations

from apps.core.sealed_fields import SealedBinaryField, SealedJSONField, SealedTextField
from apps.core.sealing_migrations import SealFields


class Migration(migrations.Migration):
    dependencies = [("environments", "0006_secrets"), ("core", "0005_sealed_fields")]

    operations = [
        SealFields("blob", content=SealedBinaryField()),
        SealFields("setup", variables=SealedJSONField(blank=True, default=dict, editable=False)),
        SealFields("rollout", variables=SealedJSONField(blank=True, default=dict)),
        SealFields(
            "run",
            error=SealedTextField(blank=True, help_text="What kept it from going through its resources."),
            warnings=SealedJSONField(blank=True, default=list),
            events=SealedJSONField(blank=True, default=list),
            logs=SealedJSONField(blank=True, default=list),
        ),
    ]
