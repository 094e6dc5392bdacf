"""Keeps the reader's `Known` in rows, one for each host or build, so that a poll writes only what it changed."""

from collections import defaultdict
from typing import Any

import msgspec

from apps.core.batches import batches
from apps.core.changes import snapshot
from apps.openstack.models import Cloud, KnownEntry
from trimtab_agent.watch.openstack.known import Known

Entries = dict[tuple[str, str], bytes]  # by field and key
_ROWS_AT_ONCE = 200
_encode = msgspec.json.Encoder(order="deterministic").encode


def load(cloud: Cloud) -> Entries:
    with snapshot():
        rows = KnownEntry.objects.filter(cloud=cloud).values_list("field", "key", "value")
        return {(field, key): bytes(value) for field, key, value in rows}


def store(cloud: Cloud, entries: Entries, stored: Entries) -> None:
    """Within one write, since a cursor must never be ahead of the builds that it stands for."""
    changed = [
        KnownEntry(cloud=cloud, field=field, key=key, value=value)
        for (field, key), value in entries.items()
        if stored.get((field, key)) != value
    ]
    KnownEntry.objects.bulk_create(
        changed, _ROWS_AT_ONCE, update_conflicts=True, unique_fields=["cloud", "field", "key"], update_fields=["value"]
    )
    gone = defaultdict(list)
    for field, key in stored.keys() - entries.keys():
        gone[field].append(key)
    for field, keys in gone.items():
        for some in batches(keys, _ROWS_AT_ONCE):
            KnownEntry.objects.filter(cloud=cloud, field=field, key__in=some).delete()


def split(known: Known) -> Entries:
    entries = {}
    for field, value in msgspec.structs.asdict(known).items():
        if isinstance(value, dict):
            entries.update({(field, _encode(key).decode()): _encode(item) for key, item in value.items()})
        else:
            entries[field, ""] = _encode(value)
    return entries


def joined(entries: Entries) -> Known:
    fields: dict[str, Any] = defaultdict(dict)
    for (field, key), value in entries.items():
        if key:
            fields[field][msgspec.json.decode(key)] = msgspec.Raw(value)
        else:
            fields[field] = msgspec.Raw(value)
    return msgspec.json.decode(_encode(fields), type=Known)
