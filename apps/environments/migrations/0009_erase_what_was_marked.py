"""Runs that are already stored may show what a later revision has marked as sensitive. A job erases that."""

from typing import Any

from django.db import migrations
from django.db.models import Max


def order_erasures(apps: Any, schema_editor: object) -> None:
    Erasure, Rollout, Run = (apps.get_model("environments", name) for name in ("Erasure", "Rollout", "Run"))
    last_run = Run.objects.aggregate(last=Max("pk", default=0))["last"]
    Erasure.objects.bulk_create(
        (
            Erasure(environment=name, rollout_id=key, next_run=last_run)
            for key, name in Rollout.objects.values_list("pk", "environment__name")
        ),
        batch_size=200,
    )


class Migration(migrations.Migration):
    dependencies = [("environments", "0008_secret_paths")]

    operations = [migrations.RunPython(order_erasures, migrations.RunPython.noop)]
