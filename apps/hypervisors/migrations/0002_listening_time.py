from collections import defaultdict
from typing import Any

import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.utils import timezone

import apps.core.clocks

TIMES = {
    *("at", "since", "until", "started", "ended", "stage_since", "next_probe", "last_canary", "last_started"),
    *("failing_since", "outage_since", "last_outage", "next_control", "excused"),
}


def as_readings(value: Any, origin: float, name: str = "") -> Any:
    """An evidence record, or a part of one, with its Unix times counted from `origin`."""
    if isinstance(value, dict):
        date = {"date": value["at"]} if "at" in value else {}
        return {key: as_readings(item, origin, key) for key, item in value.items()} | date
    if isinstance(value, list):
        return [as_readings(item, origin, name) for item in value]
    if name == "canary_started":
        return 0.0  # as its attempt now has
    return value - origin if name in TIMES and isinstance(value, int | float) else value


def as_plain_sum(points: list[dict[str, Any]], half_life: float) -> None:
    """A tenant or an image counted for at most one point. Now that weights are added up, they must give that score."""
    witnessed = [point for point in points if point.get("tenant") and point.get("image")]
    totals: dict[str, dict[str, float]] = {"tenant": defaultdict(float), "image": defaultdict(float)}
    for point in witnessed:
        for witness, by_name in totals.items():
            by_name[point[witness]] += point["weight"] * 0.5 ** (max(-point["at"], 0) / half_life)
    if plain := sum(totals["tenant"].values()):
        capped = min(sum(min(total, 1) for total in by_name.values()) for by_name in totals.values())
        for point in witnessed:
            point["weight"] *= capped / plain


def start_afresh(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """The clock reads 0, which stands for when a hypervisor was last heard."""
    model: Any = apps.get_app_config("hypervisors").get_model
    model("Attempt").objects.exclude(ended_at=None).update(ended=0)
    model("Order").objects.exclude(postponed_until=None).update(not_before=0)
    last_heard = model("Hypervisor").objects.aggregate(at=models.Max("reported_at"))["at"] or timezone.now()
    changed = model("SchedulerSettings").objects.values_list("changed", flat=True).first() or {}
    for record in model("EvidenceRecord").objects.all():
        record.data = as_readings(record.data, last_heard.timestamp())
        as_plain_sum(record.data.get("points", []), changed.get("half_life", 1800))
        record.save()
    schema_editor.connection.check_constraints()  # PostgreSQL alters no table while checks are deferred


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_clocks"),
        ("hypervisors", "0001_initial"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="attempt",
            options={"ordering": ["started", "started_at"]},
        ),
        migrations.AddField(
            model_name="attempt",
            name="ended",
            field=models.FloatField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="started",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="attempt",
            name="test_image",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="test_builds",
                to="hypervisors.image",
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="test_spec",
            field=models.JSONField(
                editable=False, help_text="What a test build builds; empty for any other.", null=True
            ),
        ),
        migrations.AddField(
            model_name="hypervisor",
            name="reported",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="hypervisor",
            name="state_began",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="instance",
            name="created",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AddField(
            model_name="order",
            name="given",
            field=models.FloatField(default=apps.core.clocks.listened, editable=False),
        ),
        migrations.AlterField(
            model_name="hypervisor",
            name="state",
            field=models.CharField(
                choices=[(each, each.title()) for each in ("healthy", "degraded", "broken", "maintenance", "unknown")],
                default="healthy",
                max_length=16,
            ),
        ),
        migrations.RenameField(model_name="order", old_name="not_before", new_name="postponed_until"),
        migrations.AddField(
            model_name="order",
            name="not_before",
            field=models.FloatField(blank=True, help_text="After a failure: the uptime at which to resend.", null=True),
        ),
        migrations.RunPython(start_afresh),
        migrations.RemoveField(model_name="order", name="postponed_until"),
    ]
