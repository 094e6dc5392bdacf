"""Finds who stands behind each credential, from its maker's name and the audit log. None loses a right."""

import re
from collections import defaultdict
from typing import Any

from django.db import migrations

_TOKEN = re.compile(r"token .*?([0-9a-f]{8})\)?")


def find_owners(apps: Any, schema_editor: Any) -> None:
    users = {user.username: user for user in apps.get_model("access", "User").objects.all()}
    fates = _fates(apps)
    tokens: dict[str, Any] = {}
    for model in (apps.get_model("access", "Token"), apps.get_model("agents", "JoinToken")):
        for row in model.objects.order_by("created_at"):
            if made_by_token := _TOKEN.fullmatch(row.created_by):
                row.parent = tokens.get(made_by_token[1])
                row.owner = row.parent and row.parent.owner
            elif row.created_by != "Trimtab":
                user = users.get(_name_now(row.created_by, row.created_at, fates))
                row.owner = user if user and user.created_at <= row.created_at else None
            row.save(update_fields=["owner", "parent"])
            if model._meta.model_name == "token":
                tokens[row.pk.hex[:8]] = row


def _fates(apps: Any) -> dict[str, list[tuple[Any, str]]]:
    """For each name, when a user gave it up and for which other; "" for a deletion."""
    fates = defaultdict(list)
    entries = apps.get_model("core", "AuditEntry").objects.filter(action__in=["user.update", "user.delete"])
    for entry in entries.order_by("id"):
        if entry.action == "user.delete":
            fates[entry.target].append((entry.at, ""))
        elif renamed := entry.detail.get("username"):
            fates[renamed["from"]].append((entry.at, renamed["to"]))
    return fates


def _name_now(name: str, since: Any, fates: dict[str, list[tuple[Any, str]]]) -> str:
    while later := [fate for fate in fates[name] if fate[0] > since]:
        since, name = later[0]
    return name


def end_locked_sessions(apps: Any, schema_editor: Any) -> None:
    apps.get_model("access", "User").objects.filter(is_active=False).update(times_locked=1)


class Migration(migrations.Migration):
    dependencies = [("agents", "0004_owners"), ("core", "0001_initial")]
    operations = [migrations.RunPython(find_owners), migrations.RunPython(end_locked_sessions)]
