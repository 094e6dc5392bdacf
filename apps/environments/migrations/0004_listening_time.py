from typing import Any

import django.utils.timezone
from django.db import migrations, models

import apps.core.clocks


def carry_over(apps: Any, _editor: object) -> None:
    """For what is under way at the upgrade. The listening clock then reads 0."""
    events = apps.get_model("findings", "FindingEvent").objects
    open_ones = apps.get_model("environments", "Admission").objects.filter(rollout__completed_at=None)
    open_ones.exclude(outcome="waiting").update(reported=0)
    for stamp, mark in (("at", "last_event"), ("watched_since", "last_stable_event")):
        for moment in set(open_ones.values_list(stamp, flat=True)):
            last = events.filter(at__lte=moment).aggregate(last=models.Max("pk", default=0))["last"]
            open_ones.filter(**{stamp: moment}).update(**{mark: last})
    configs = apps.get_model("environments", "HostConfig").objects
    for key, until in configs.exclude(paused_until=None).values_list("pk", "paused_until"):
        configs.filter(pk=key).update(pause_ends=(until - django.utils.timezone.now()).total_seconds())
    for restore in apps.get_model("core", "Restore").objects.order_by("pk"):
        later = apps.get_model("environments", "Rollout").objects.filter(created_at__gt=restore.restored_at)
        later.update(index=restore.index)


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_clocks"),
        ("findings", "0001_initial"),
        ("environments", "0003_run_tallies"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="hostconfig",
            name="expected_since",
        ),
        migrations.AddField(
            model_name="admission",
            name="admitted",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="admission",
            name="last_event",
            field=models.BigIntegerField(default=0, help_text="The newest when the host was admitted."),
        ),
        migrations.AddField(
            model_name="admission",
            name="last_stable_event",
            field=models.BigIntegerField(default=0, help_text="The newest while it had only the stable rollout."),
        ),
        migrations.AddField(
            model_name="admission",
            name="reported",
            field=models.FloatField(
                editable=False, help_text="The listening clock at its first run's report.", null=True
            ),
        ),
        migrations.AddField(
            model_name="hostconfig",
            name="awaited_from",
            field=models.FloatField(
                default=apps.core.clocks.listened, editable=False, help_text="The next run is timed so."
            ),
        ),
        migrations.AddField(
            model_name="rollout",
            name="index",
            field=models.BigIntegerField(default=0, editable=False, help_text="The change index when it was made."),
        ),
        migrations.AddField(
            model_name="run",
            name="heard",
            field=models.FloatField(
                editable=False, help_text="The listening clock when a cached run arrived.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="admission",
            name="at",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.AlterField(
            model_name="admission",
            name="watched_since",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.RemoveField(
            model_name="admission",
            name="reported_at",
        ),
        migrations.AddField(
            model_name="hostconfig",
            name="pause_ends",
            field=models.FloatField(
                default=0, editable=False, help_text="By the listening clock. No run is due before."
            ),
        ),
        migrations.RunPython(carry_over, migrations.RunPython.noop),
    ]
