from django.db import migrations

from apps.core.sealed_fields import SealedTextField
from apps.core.sealing_migrations import SealFields


class Migration(migrations.Migration):
    dependencies = [("hypervisors", "0004_install"), ("core", "0005_sealed_fields")]

    operations = [
        SealFields(
            "instance",
            user_data=SealedTextField(blank=True, editable=False, help_text="For cloud-init. Erased once it is built."),
            request_digest=SealedTextField(blank=True, editable=False),
        ),
        SealFields("console", serial_log=SealedTextField(blank=True)),
    ]
