from datetime import UTC, timedelta
from typing import Any

from django.db import migrations, models
from django.db.models.functions import TruncHour
from django.utils import timezone


def tally_the_last_day(apps: Any, _editor: Any) -> None:
    run, tally = (apps.get_model("environments", name) for name in ("Run", "RunTally"))
    recent = run.objects.filter(finished_at__gt=timezone.now() - timedelta(days=1)).order_by()
    sorts = recent.values("environment", "source", "state", hour=TruncHour("finished_at", tzinfo=UTC))
    tally.objects.bulk_create(tally(**each) for each in sorts.annotate(runs=models.Count("pk")))


class Migration(migrations.Migration):
    dependencies = [
        ("environments", "0002_runs_with_events"),
    ]

    operations = [
        migrations.RemoveIndex(model_name="run", name="runs_with_events"),
        migrations.CreateModel(
            name="RunTally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hour", models.DateTimeField()),
                ("environment", models.CharField(max_length=253)),
                ("source", models.CharField(max_length=16)),
                ("state", models.CharField(max_length=16)),
                ("runs", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("hour", "environment", "source", "state"), name="one_run_tally")
                ],
            },
        ),
        migrations.RunPython(tally_the_last_day, migrations.RunPython.noop),
    ]
