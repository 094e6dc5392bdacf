from collections import Counter
from typing import Any

import django.core.validators
from django.db import migrations, models


def name_instances(apps: Any, _schema_editor: Any) -> None:
    """As a launch does, oldest first."""
    instances = apps.get_model("hypervisors", "Instance").objects
    tenants = Counter(map(str.lower, apps.get_model("access", "Tenant").objects.values_list("name", flat=True)))
    taken = set()
    kept = instances.exclude(state="deleted").order_by("created_at")
    for key, name, tenant in list(kept.values_list("pk", "name", "tenant__name")):
        label = name.lower().replace(".", "-")
        if tenants[tenant.lower()] > 1 or (tenant, label) in taken:
            label = str(key)
        taken.add((tenant, label))
        instances.filter(pk=key).update(dns_label=label)


class Migration(migrations.Migration):
    dependencies = [("hypervisors", "0005_sealed_fields")]

    operations = [
        migrations.AddField(
            "image",
            "ssh_user",
            models.CharField(
                blank=True,
                help_text="The account that gets an instance's SSH keys, such as debian.",
                max_length=32,
                validators=[
                    django.core.validators.RegexValidator(
                        r"\A[A-Za-z_][A-Za-z0-9._-]*\Z",
                        "A user's name has letters, digits, dots, dashes and underscores, and starts with a letter.",
                    )
                ],
                verbose_name="SSH user",
            ),
        ),
        migrations.AddField(
            "instance",
            "leases",
            models.JSONField(editable=False, help_text="As last reported, while its guest ran.", null=True),
        ),
        migrations.AddField("instance", "dns_label", models.CharField(blank=True, editable=False, max_length=63)),
        migrations.RunPython(name_instances, migrations.RunPython.noop),
    ]
