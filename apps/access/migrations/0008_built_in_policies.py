"""global-management gains keys and sessions, and Consul's second built-in policy is added."""

import uuid
from typing import Any

from django.db import migrations


def rules(level: str) -> str:
    resources = ("service", "node", "agent", "key", "session")
    return f'acl = "{level}"\n' + "".join(f'{each}_prefix "" {{\n  policy = "{level}"\n}}\n' for each in resources)


def update(apps: Any, schema_editor: Any) -> None:
    policies = apps.get_model("access", "Policy").objects
    policies.filter(pk=uuid.UUID(int=1)).update(rules=rules("write"))
    policies.create(
        id=uuid.UUID(int=2),
        name="builtin/global-read-only",
        description="Reads everything in Consul's API",
        rules=rules("read"),
    )
    # An agent keeps a token's rules until the token's topic moves.
    holders = apps.get_model("access", "Token").objects.filter(policies=uuid.UUID(int=1))
    for index in apps.get_model("core", "ChangeIndex").objects.all():
        index.value += 1
        index.save()
        for digest in holders.values_list("digest", flat=True):
            apps.get_model("core", "Topic")(name=f"token/{digest}", index=index.value).save()


class Migration(migrations.Migration):
    dependencies = [("access", "0007_acl_roles"), ("core", "0006_audit_of_a_host")]
    operations = [migrations.RunPython(update)]
