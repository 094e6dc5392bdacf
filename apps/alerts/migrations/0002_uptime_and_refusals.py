import uuid

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("alerts", "0001_initial"),
        ("findings", "0003_uptime_and_endings"),
    ]

    operations = [
        migrations.CreateModel(
            name="Bounce",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("address", models.TextField()),
                ("error", models.TextField()),
            ],
            options={
                "ordering": ["address"],
            },
        ),
        migrations.CreateModel(
            name="Planner",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "last_event",
                    models.BigIntegerField(
                        default=0, help_text="The last of the findings' events that it has followed."
                    ),
                ),
                (
                    "finished_at",
                    models.FloatField(
                        help_text="When a turn last came through without an error, in uptime.", null=True
                    ),
                ),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="notice",
            name="one_notice",
        ),
        migrations.RemoveField(
            model_name="deadmanping",
            name="due_at",
        ),
        migrations.RemoveField(
            model_name="delivery",
            name="next_attempt_at",
        ),
        migrations.RemoveField(
            model_name="notice",
            name="told_at",
        ),
        migrations.AddField(
            model_name="deadmanping",
            name="due",
            field=models.FloatField(default=0, help_text="In uptime."),
        ),
        migrations.AddField(
            model_name="delivery",
            name="follows",
            field=models.JSONField(
                default=list, help_text="If any: it is only for those who got one of these messages."
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="is_digest",
            field=models.BooleanField(default=False, help_text="It went beyond the route's ceiling."),
        ),
        migrations.AddField(
            model_name="delivery",
            name="next_attempt",
            field=models.FloatField(default=0, help_text="In uptime."),
        ),
        migrations.AddField(
            model_name="delivery",
            name="queued_uptime",
            field=models.FloatField(db_index=True, default=0),
        ),
        migrations.AddField(
            model_name="notice",
            name="channel",
            field=models.CharField(
                choices=[("email", "Email"), ("webhook", "Webhook")], default="email", max_length=16
            ),
        ),
        migrations.AddField(
            model_name="notice",
            name="owed_from",
            field=models.FloatField(
                db_index=True, help_text="If nobody has heard: when to tell, in uptime.", null=True
            ),
        ),
        migrations.AddField(
            model_name="notice",
            name="refusals",
            field=models.PositiveIntegerField(db_index=True, default=0, help_text="Since it last reached anybody."),
        ),
        migrations.AddField(
            model_name="notice",
            name="reminder_id",
            field=models.UUIDField(help_text="That of its last reminder.", null=True),
        ),
        migrations.AddField(
            model_name="notice",
            name="told_uptime",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="route",
            name="ceiling",
            field=models.PositiveIntegerField(
                default=30,
                help_text="At most this many alerts in 10 minutes. Any more come as a digest, once a minute.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(100000),
                ],
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="message_id",
            field=models.UUIDField(db_index=True, default=uuid.uuid4),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="reason",
            field=models.CharField(
                choices=[
                    ("opened", "Opened"),
                    ("cleared", "Cleared"),
                    ("ended", "Ended"),
                    ("flapping", "Flapping"),
                    ("reminder", "Reminder"),
                    ("test", "Test"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="recipients",
            field=models.JSONField(default=list, help_text="As of the last try. Once it is sent: those who took it."),
        ),
        migrations.AlterField(
            model_name="notice",
            name="message_id",
            field=models.UUIDField(db_index=True, help_text="That of the deliveries which tell it.", null=True),
        ),
        migrations.AlterField(
            model_name="notice",
            name="reason",
            field=models.CharField(
                choices=[
                    ("opened", "Opened"),
                    ("cleared", "Cleared"),
                    ("ended", "Ended"),
                    ("flapping", "Flapping"),
                    ("reminder", "Reminder"),
                    ("test", "Test"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddConstraint(
            model_name="notice",
            constraint=models.UniqueConstraint(fields=("route", "channel", "finding", "reason"), name="one_notice"),
        ),
        migrations.AddField(
            model_name="bounce",
            name="route",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="bounces", to="alerts.route"
            ),
        ),
        migrations.AddConstraint(
            model_name="bounce",
            constraint=models.UniqueConstraint(fields=("route", "address"), name="one_bounce"),
        ),
    ]
