"""A rule on what Trimtab lacked was let through if it was blank, as `key "a" {}` is. Such a rule is now a fault."""

import json
from typing import Any

from django.db import migrations

from trimtab_agent.shared.acl import parse_policy
from trimtab_agent.shared.documents import parse_json_or_hcl
from trimtab_agent.shared.tree import BadInput, Table, Value


def without_blanks(value: Value) -> str:
    """As JSON, with repeated keys. Empty if nothing is left."""
    if isinstance(value, Table):
        kept = [(entry.key, text) for entry in value.entries if (text := without_blanks(entry.value))]
        pairs = ", ".join(f"{json.dumps(key)}: {text}" for key, text in kept)
        return pairs and f"{{{pairs}}}"
    if isinstance(value, list):
        items = ", ".join(filter(None, map(without_blanks, value)))
        return items and f"[{items}]"
    return json.dumps(value) if value and value != "0s" else ""


def drop_blank_rules(apps: Any, schema_editor: Any) -> None:
    for policy in apps.get_model("access", "Policy").objects.all():
        try:
            parse_policy(policy.rules)
        except BadInput:
            policy.rules = without_blanks(parse_json_or_hcl(policy.rules))
            policy.save()


class Migration(migrations.Migration):
    dependencies = [("access", "0008_built_in_policies")]
    operations = [migrations.RunPython(drop_blank_rules)]
