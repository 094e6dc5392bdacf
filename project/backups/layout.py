"""What a backup holds. It is a zip file: `backup.json`, then `tables/APP.MODEL.jsonl` and `files/PATH`."""

import re
from datetime import datetime

import msgspec

FORMAT = 1
MANIFEST, TABLES, FILES = "backup.json", "tables/", "files/"
SECRET_KEY = "secret.key"
# Paths in the data folder. Restore writes no others, whatever a zip file names.
KEYS = re.compile(r"secret\.key|admin\.token|tls/ca\.(pem|key)")
IMAGE = re.compile(r"images/[0-9a-f-]{36}")
LOCAL_AGENT = re.compile(r"agent/(identity|services)\.json|services\.d/[^/\0]+\.(json|hcl)")


class Table(msgspec.Struct):
    columns: list[str]
    rows: int


class Manifest(msgspec.Struct):
    format: int
    version: str
    taken_at: datetime
    migrations: list[tuple[str, str]]  # the last one applied in each app
    tables: dict[str, Table]


def member_of(table: str) -> str:
    return f"{TABLES}{table}.jsonl"
