from django.db import migrations, models

import apps.core.clocks


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_clocks"),
        ("consul", "0001_initial"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="cluster",
            name="changed_at",
        ),
        migrations.RemoveField(
            model_name="node",
            name="changed_at",
        ),
        migrations.RemoveField(
            model_name="push",
            name="changed_at",
        ),
        migrations.AddField(
            model_name="cluster",
            name="changed",
            field=models.FloatField(
                default=0, editable=False, help_text="The uptime at the look that last changed it."
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="polled",
            field=models.FloatField(
                editable=False, help_text="The uptime then, which decides the next turn.", null=True
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="changed",
            field=models.FloatField(
                default=0, editable=False, help_text="The uptime at the look that last changed it."
            ),
        ),
        migrations.AddField(
            model_name="push",
            name="awaited_since",
            field=models.FloatField(
                default=apps.core.clocks.listened, editable=False, help_text="On the listening clock."
            ),
        ),
        migrations.AddField(
            model_name="push",
            name="changed",
            field=models.FloatField(
                default=0, editable=False, help_text="The uptime at the look that last changed it."
            ),
        ),
    ]
