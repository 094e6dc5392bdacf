"""An approval that names no definition covers those that its host has now."""

import hashlib
import json
from typing import Any

from django.db import migrations


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def fill_in(apps: Any, schema_editor: Any) -> None:
    no_token = _sha256(_sha256("anonymous"))
    for ruling in apps.get_model("services", "Ruling").objects.filter(decision="approved"):
        rows = list(apps.get_model("services", "Service").objects.filter(host=ruling.host_id, name_key=ruling.name_key))
        ruling.definitions = sorted(_sha256(json.dumps(row.reported["service"], sort_keys=True)) for row in rows)
        ruling.tokenless_files = not rows or any(row.file and row.token_digest == no_token for row in rows)
        ruling.save()


class Migration(migrations.Migration):
    dependencies = [("services", "0003_allowed_definitions")]
    operations = [migrations.RunPython(fill_in)]
