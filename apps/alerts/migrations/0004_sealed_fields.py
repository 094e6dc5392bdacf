from typing import Any

from django.db import migrations, models

from apps.core.sealed_fields import SealedTextField
from apps.core.sealing_migrations import SealFields, open_fernet


def open_webhooks(apps: Any, _: Any) -> None:
    """One that this key does not open is kept as it is, until someone enters the URL again."""
    for route in apps.get_model("alerts", "Route").objects.exclude(sealed_webhook_url=""):
        stored = route.sealed_webhook_url, route.sealed_webhook_secret
        opened = [open_fernet(each, "alert-webhook") for each in stored]
        if None in opened:
            route.webhook_is_lost = True
        else:
            route.sealed_webhook_url, route.sealed_webhook_secret = opened
        route.save()


class Migration(migrations.Migration):
    dependencies = [("alerts", "0003_notices_by_channel"), ("core", "0005_sealed_fields")]

    operations = [
        migrations.AddField(
            "route",
            "webhook_is_lost",
            models.BooleanField(default=False, editable=False, help_text="It was stored under an earlier key."),
        ),
        migrations.RunPython(open_webhooks),
        SealFields(
            "route",
            sealed_webhook_url=SealedTextField(blank=True, editable=False),
            sealed_webhook_secret=SealedTextField(blank=True, editable=False),
        ),
    ]
