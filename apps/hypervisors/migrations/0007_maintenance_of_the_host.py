from typing import Any

from django.db import migrations


def move_to_hosts(apps: Any, _editor: Any) -> None:
    """It had no end, and gets none. Its text was "Set by NAME." or "Set by NAME: REASON"."""
    hosts = apps.get_model("agents", "Host").objects
    resting = apps.get_model("hypervisors", "Hypervisor").objects.filter(host__retired_at=None).exclude(maintenance="")
    topics = []
    for key, since, text in resting.values_list("pk", "state_since", "maintenance"):
        by, _, reason = text.removeprefix("Set by ").partition(": ")
        by = by if reason else by.removesuffix(".")
        hosts.filter(pk=key).update(maintenance_since=since, maintenance_by=by, maintenance_reason=reason)
        topics += [f"host/{key}", f"config-orders/{key}"]
    if topics:  # so that the catalog and the agents follow
        index, _ = apps.get_model("core", "ChangeIndex").objects.get_or_create(pk=1)
        index.value += 1
        index.save(update_fields=["value"])
        for name in topics:
            apps.get_model("core", "Topic").objects.update_or_create(name=name, defaults={"index": index.value})


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0008_maintenance"),
        ("core", "0005_sealed_fields"),
        ("hypervisors", "0006_addresses"),
    ]

    operations = [migrations.RunPython(move_to_hosts), migrations.RemoveField("hypervisor", "maintenance")]
