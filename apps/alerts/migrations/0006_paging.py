import django.db.models.deletion
from django.db import migrations, models

from apps.alerts.models import validate_services
from apps.core.sealed_fields import SealedJSONField, SealedTextField
from apps.core.validators import validate_labels

FORMATS = [
    ("trimtab", "Trimtab's signed JSON"),
    ("slack", "Slack"),
    ("pagerduty", "PagerDuty"),
    ("alertmanager", "Alertmanager"),
]
REASONS = [
    (each, each.title())
    for each in ("opened", "cleared", "ended", "flapping", "reminder", "test", "acknowledged", "resent")
]


class Migration(migrations.Migration):
    dependencies = [("alerts", "0005_planner_keeps_no_time")]

    operations = [
        migrations.AddField(
            "route", "webhook_format", models.CharField(choices=FORMATS, default="trimtab", max_length=16)
        ),
        migrations.AddField(
            "route",
            "sealed_routing_key",
            SealedTextField(blank=True, default="", editable=False),
            preserve_default=False,
        ),
        migrations.AddField(
            "route", "labels", models.JSONField(blank=True, default=dict, validators=[validate_labels])
        ),
        migrations.AddField(
            "route", "services", models.JSONField(blank=True, default=list, validators=[validate_services])
        ),
        migrations.AlterField("notice", "reason", models.CharField(choices=REASONS, max_length=16)),
        migrations.AlterField("delivery", "reason", models.CharField(choices=REASONS, max_length=16)),
        migrations.AlterField(
            "delivery",
            "only_for",
            models.TextField(blank=True, help_text="A recipient who was put off, or a former receiver."),
        ),
        migrations.AddField(
            "delivery",
            "incident",
            models.CharField(blank=True, help_text="The key of the one that it is about.", max_length=64),
        ),
        migrations.AddField(
            "delivery",
            "sealed_receiver",
            SealedJSONField(default=dict, editable=False, help_text="Of a parting one, while it waits."),
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=64, unique=True)),
                ("title", models.TextField()),
                ("labels", models.JSONField(help_text="Fixed at its opening, since Alertmanager knows it by them.")),
                ("since", models.DateTimeField()),
                (
                    "hold",
                    models.FloatField(
                        default=0, help_text="Seconds for which it stays open after that, even with no findings."
                    ),
                ),
                ("held_until", models.FloatField(help_text="In uptime.", null=True)),
                ("is_acknowledged", models.BooleanField(default=False)),
                (
                    "uncured",
                    models.TextField(blank=True, help_text="How a part of it ended, if that was without a cure."),
                ),
                (
                    "last_post",
                    models.ForeignKey(
                        help_text="The last that told the receiver it is open.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="alerts.delivery",
                    ),
                ),
                (
                    "route",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="incidents", to="alerts.route"
                    ),
                ),
            ],
        ),
    ]
