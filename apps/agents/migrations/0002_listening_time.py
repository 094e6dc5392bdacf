from django.apps.registry import Apps
from django.db import migrations, models

import apps.core.clocks

LONG_AGO = -1e6


def keep_the_silent_so(apps: Apps, _editor: object) -> None:
    """The clock starts at 0, and an agent that was heard at 0 would count as back."""
    absent = apps.get_model("agents", "Agent").objects.exclude(liveness="alive")
    absent.update(heard=LONG_AGO, heard_in_step=LONG_AGO, session_began=LONG_AGO, silence_began=LONG_AGO)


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
            field=models.FloatField(default=0, editable=False),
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
        migrations.RunPython(keep_the_silent_so),
    ]
