from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def mark_untried(apps: Any, _editor: object) -> None:
    """Only each environment's newest, since the runs of older ones may have expired."""
    rollouts = apps.get_model("environments", "Rollout").objects
    well = apps.get_model("environments", "Run").objects.filter(noop=False).exclude(state="failed")
    newest = rollouts.order_by().values("environment").annotate(last=models.Max("pk")).values_list("last", flat=True)
    for key in rollouts.filter(pk__in=list(newest), state="complete").values_list("pk", flat=True):
        if not well.filter(rollout=key).exists():
            rollouts.filter(pk=key).update(untried=True)


class Migration(migrations.Migration):
    dependencies = [
        ("environments", "0004_listening_time"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="admission",
            name="watched_since",
        ),
        migrations.AddField(
            model_name="rollout",
            name="for_all",
            field=models.BooleanField(default=False, help_text="Every host was given it before it completed."),
        ),
        migrations.AddField(
            model_name="rollout",
            name="returns_to",
            field=models.ForeignKey(
                blank=True,
                help_text="The rollout that it goes back to.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="environments.rollout",
            ),
        ),
        migrations.AddField(
            model_name="rollout",
            name="stalled",
            field=models.BooleanField(
                default=False, help_text="It is under way, but no host that it needs can run it."
            ),
        ),
        migrations.AddField(
            model_name="rollout",
            name="untried",
            field=models.BooleanField(default=False, help_text="It is complete, but no host has run it well yet."),
        ),
        migrations.AlterField(
            model_name="admission",
            name="last_event",
            field=models.BigIntegerField(default=0, help_text="The newest before the host had the revision."),
        ),
        migrations.CreateModel(
            name="Leftover",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("type", models.CharField(max_length=256)),
                ("path", models.TextField()),
                ("why", models.TextField()),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="leftovers", to="environments.run"
                    ),
                ),
            ],
        ),
        migrations.RunPython(mark_untried, migrations.RunPython.noop),
    ]
