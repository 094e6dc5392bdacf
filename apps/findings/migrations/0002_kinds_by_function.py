from django.db import migrations, models

import apps.findings.kinds


class Migration(migrations.Migration):
    dependencies = [
        ("findings", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="finding",
            name="kind",
            field=models.CharField(choices=apps.findings.kinds.kind_choices, max_length=32),
        ),
        migrations.AlterField(
            model_name="silence",
            name="kind",
            field=models.CharField(blank=True, choices=apps.findings.kinds.kind_choices, max_length=32),
        ),
    ]
