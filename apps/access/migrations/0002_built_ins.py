"""Consul's two built-in objects, under the IDs that its clients know."""

import hashlib
import uuid
from typing import Any

from django.db import migrations

RULES = 'acl = "write"\n' + "".join(
    f'{resource}_prefix "" {{\n  policy = "write"\n}}\n' for resource in ("service", "node", "agent")
)


def create(apps: Any, schema_editor: Any) -> None:
    apps.get_model("access", "Policy").objects.create(
        id=uuid.UUID(int=1), name="global-management", description="Every right in Consul's API", rules=RULES
    )
    proof = hashlib.sha256(b"anonymous").hexdigest()
    apps.get_model("access", "Token").objects.create(
        id=uuid.UUID(int=2), description="Callers with no token", digest=hashlib.sha256(proof.encode()).hexdigest()
    )


class Migration(migrations.Migration):
    dependencies = [("access", "0001_initial")]
    operations = [migrations.RunPython(create)]
