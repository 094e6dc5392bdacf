from typing import Any

import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models

import apps.core.clocks


def carry_waits_over(apps: Apps, _editor: object) -> None:
    """The clock starts at 0, so a node that has been awaited for an hour was heard at -3600."""
    cursor = apps.get_model("core", "Cursor").objects.filter(job="puppet-listening")
    listened_until = cursor.values_list("at", flat=True).first()
    nodes: Any = apps.get_model("puppet", "Node").objects  # as it was then
    known = nodes.values_list("pk", "expected_since", "last_run__ordered_at", "last_run__received_at")
    for key, since, began, received in list(known):
        heard = min(0, (since - (listened_until or since)).total_seconds())
        nodes.filter(pk=key).update(heard=heard, started=began.timestamp() if began < received else 0)
    cursor.delete()


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_clocks"),
        ("puppet", "0001_initial"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="node",
            name="returned_at",
        ),
        migrations.RemoveField(
            model_name="waitingreport",
            name="claimed_until",
        ),
        migrations.AddField(
            model_name="node",
            name="heard",
            field=models.FloatField(db_index=True, default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="node",
            name="old_heard",
            field=models.FloatField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="node",
            name="old_started",
            field=models.FloatField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="returned",
            field=models.FloatField(editable=False, help_text="When it last came back from such a silence.", null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="started",
            field=models.FloatField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="unreadablereport",
            name="kept_since",
            field=models.FloatField(default=apps.core.clocks.uptime, editable=False),
        ),
        migrations.AddField(
            model_name="waitingreport",
            name="claim_ends",
            field=models.FloatField(default=0, editable=False, help_text="Until this uptime, a worker is reading it."),
        ),
        migrations.AddField(
            model_name="waitingreport",
            name="heard",
            field=models.FloatField(
                default=apps.core.clocks.listened, editable=False, help_text="Its arrival, by the listening clock."
            ),
        ),
        migrations.AlterField(
            model_name="node",
            name="last_run",
            field=models.ForeignKey(
                help_text="The newest.",
                on_delete=django.db.models.deletion.RESTRICT,
                related_name="+",
                to="environments.run",
            ),
        ),
        migrations.RunPython(carry_waits_over),
        migrations.RemoveField(
            model_name="node",
            name="expected_since",
        ),
    ]
