from django.db import migrations, models

import apps.core.clocks


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0001_initial"),
        ("core", "0002_clocks"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="agent",
            name="returned_at",
        ),
        migrations.AddField(
            model_name="agent",
            name="heard",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="agent",
            name="heard_in_step",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="agent",
            name="returned",
            field=models.FloatField(
                editable=False, help_text="When it last came back from being unverified.", null=True
            ),
        ),
        migrations.AddField(
            model_name="agent",
            name="session_began",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="agent",
            name="silence_began",
            field=models.FloatField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="contender",
            name="began_asking",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="contender",
            name="heard",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
    ]
