"""What of release 1's demo can be read in a server's files without its key."""

import json
import zipfile

import psycopg

from project.backups import layout
from tests.support.release_1 import PLANTED, STORED

with zipfile.ZipFile(STORED / "backup.zip") as _backup:
    A_FILES_DIGEST = json.loads(_backup.open(layout.member_of("environments.blob")).readline())[0]


def stored_bytes(server):
    """The data folder, and the files of PostgreSQL's tables."""
    found = [path.read_bytes() for path in server.data.rglob("*") if path.is_file()]
    if url := server.env.get("TRIMTAB_DATABASE_URL"):
        with psycopg.connect(url, autocommit=True) as database:
            database.execute("CHECKPOINT")
            files = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class WHERE relkind IN ('r', 't')"
            found += [content for (content,) in database.execute(f"{files} AND oid >= 16384")]
    return b"".join(found)


def in_clear(server):
    stored = stored_bytes(server)
    needles = {place: f"in-{place}-hunter2" for place in PLANTED}
    needles |= {"template": "{{ vars.log_level }}", "manifest": "variables: {log_level"}
    needles["digest"] = A_FILES_DIGEST
    return {place for place, needle in needles.items() if needle.encode() in stored}
