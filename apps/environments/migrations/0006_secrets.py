import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import apps.core.sealed_fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0003_ending_certificates"),
        ("environments", "0005_rollout_evidence"),
    ]

    operations = [
        migrations.AddField(
            model_name="hostconfig",
            name="secrets",
            field=models.JSONField(blank=True, default=list, help_text="The IDs of the values that it has been given."),
        ),
        migrations.AddField(
            model_name="hostconfig",
            name="sensitive_services",
            field=models.JSONField(blank=True, default=list, help_text="Their IDs."),
        ),
        migrations.AddField(
            model_name="rollout",
            name="secrets",
            field=models.JSONField(blank=True, default=dict, help_text="The ID of each value that it reads, by key."),
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("key", models.CharField(max_length=128)),
                ("value", apps.core.sealed_fields.SealedTextField(editable=False)),
                ("is_current", models.BooleanField(default=True)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, help_text="When the key was first set."),
                ),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("updated_by", models.TextField()),
                (
                    "environment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="secrets", to="agents.environment"
                    ),
                ),
            ],
            options={
                "ordering": ["key", "-updated_at"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("is_current", True)),
                        fields=("environment", "key"),
                        name="one_current_value_a_secret",
                    )
                ],
            },
        ),
    ]
