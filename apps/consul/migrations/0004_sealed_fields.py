from typing import Any

from django.db import migrations, models

from apps.core.sealed_fields import SealedTextField
from apps.core.sealing_migrations import SealFields, open_fernet


def open_tokens(apps: Any, _: Any) -> None:
    """One that this key does not open is kept as it is, until someone enters the token again."""
    for cluster in apps.get_model("consul", "Cluster").objects.exclude(sealed_token=""):
        if (token := open_fernet(cluster.sealed_token, "Consul token")) is None:
            cluster.token_is_lost = True
        else:
            cluster.sealed_token = token
        cluster.save()


class Migration(migrations.Migration):
    dependencies = [("consul", "0003_check_endings"), ("core", "0005_sealed_fields")]

    operations = [
        migrations.AddField(
            "cluster",
            "token_is_lost",
            models.BooleanField(default=False, editable=False, help_text="It was stored under an earlier key."),
        ),
        migrations.RunPython(open_tokens),
        SealFields("cluster", sealed_token=SealedTextField(blank=True, editable=False)),
    ]
