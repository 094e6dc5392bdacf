"""The secret key: no command opens a database without the right one, and `trimtab change-key` replaces it."""

import secrets
import sys
from pathlib import Path

import django
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from apps.core import sealing
from project import environment
from project.data_folder import KEY_FILE, NEXT_KEY_FILE, data_folder, read_key, write_private
from trimtab_agent.terminal.errors import CommandFailed

VARIABLE, NEW_VARIABLE = "TRIMTAB_SECRET_KEY", "TRIMTAB_NEW_SECRET_KEY"


def require_key() -> None:
    """Once Django is set up. Makes a key only for a database that has never had one."""
    given, path = environment.text(VARIABLE), data_folder() / KEY_FILE
    try:
        fingerprint, is_used = _ask_database()
    except DatabaseError as error:
        if given or read_key(path):
            return  # the process may wait for its database, and each write checks the key
        raise CommandFailed(f"Cannot use the database: {str(error).strip()}") from None
    finally:
        connection.close()
    if not given and fingerprint:
        _finish_change(fingerprint)
    if not (given or is_used):
        write_private(path, _new_key() + "\n", replace=False)
    if not (key := given or read_key(path)):
        raise CommandFailed(_missing(path, fingerprint))
    if fingerprint not in ("", sealing.fingerprint(key)):
        raise CommandFailed(_wrong(path, fingerprint))
    settings.SECRET_KEY = key


def change_key() -> list[str]:
    is_in_file, new = not environment.text(VARIABLE), environment.secret(NEW_VARIABLE)
    if not (is_in_file or new):
        raise CommandFailed(f"The key comes from {VARIABLE}, so give the new one in {NEW_VARIABLE}.")
    django.setup()
    try:
        fingerprint, is_used = _ask_database()
        if not is_used:
            raise CommandFailed("No server has run on this database. Name the server's folder with --data.")
        if new and sealing.fingerprint(new) == fingerprint:  # an earlier try got as far as its commit
            if is_in_file:
                require_key()
            done = "The database is encrypted under the new key already."
        else:
            require_key()
            done = f"Encrypted {_reseal(new or _new_key(), is_in_file):,} rows under the new key."
    except DatabaseError as error:
        raise CommandFailed(f"Cannot change the key: {str(error).strip()}") from None
    clear_old_copies()
    return [
        done,
        f"It is in {data_folder() / KEY_FILE}. Copy that to any other data folder of this install."
        if is_in_file
        else f"Now set {VARIABLE} to it for every process.",
        "Processes that have the old key stop within seconds. Logins and password links have ended.",
        "Earlier backups keep the old key. Take a new one.",
    ]


def clear_old_copies() -> None:
    """The server can run without it, and a full disk is a likely cause."""
    from apps.core.resealing import scrub

    try:
        scrub()
    except DatabaseError as error:
        what = "The database's files still hold old copies of encrypted values"
        print(f"Warning: {what} ({str(error).strip()}). The next start tries again.", file=sys.stderr)


def stored_fingerprint() -> str:
    return _ask_database()[0]


def _reseal(key: str, is_in_file: bool) -> int:
    from apps.core import audit
    from apps.core.actor import SYSTEM
    from apps.core.changes import writing
    from apps.core.resealing import reseal

    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise CommandFailed("This database is from an older Trimtab. Start the server once, then change the key.")
    if set(executor.loader.applied_migrations) - set(executor.loader.graph.nodes):
        raise CommandFailed("A newer Trimtab has migrated this database. Change the key with that one.")
    with writing():
        if is_in_file:  # both keys are on disk before the commit, so a kill at any point leaves the right one
            write_private(data_folder() / NEXT_KEY_FILE, key + "\n")
        audit.record(SYSTEM, "secret-key.change", "the secret key")
        rows = reseal(key)
    if is_in_file:
        _finish_change(sealing.fingerprint(key))
    return rows


def _finish_change(fingerprint: str) -> None:
    from apps.core.changes import writing

    path = data_folder() / NEXT_KEY_FILE
    if (key := read_key(path)) and sealing.fingerprint(key) == fingerprint:
        settings.SECRET_KEY = key
        with writing():  # which keeps out another process that does the same, and the next change
            if read_key(path) == key:
                path.replace(path.with_name(KEY_FILE))


def _ask_database() -> tuple[str, bool]:
    """Its key's fingerprint, and whether it has had a key. Plain SQL, since it may not be migrated yet."""
    if connection.vendor == "sqlite" and not Path(connection.settings_dict["NAME"]).exists():
        return "", False
    with connection.cursor() as cursor:
        tables, fingerprint = connection.introspection.table_names(cursor), ""
        if "core_residue" in tables:  # it came with the fingerprint
            cursor.execute("SELECT key_fingerprint FROM core_changeindex")
            (fingerprint,) = cursor.fetchone() or ("",)
        if fingerprint or "access_user" not in tables:
            return fingerprint, bool(fingerprint)
        cursor.execute("SELECT 1 FROM access_user LIMIT 1")
        return "", cursor.fetchone() is not None


def _new_key() -> str:
    return secrets.token_urlsafe(50)


def _missing(path: Path, fingerprint: str) -> str:
    state = "is empty" if path.exists() else "does not exist"
    problem = f"The secret key is missing: {path} {state}, and {VARIABLE} is not set."
    if fingerprint:
        return f"{problem} The database is encrypted under it. Put it back; a backup has it as files/{KEY_FILE}."
    return (
        f"{problem} Put it back. If it is lost, write 50 random characters to that file: "
        "so far, only Consul tokens and webhooks depend on it."
    )


def _wrong(path: Path, fingerprint: str) -> str:
    problem = "is not the secret key that this database is encrypted under."
    if not environment.text(VARIABLE):
        return f"The key in {path} {problem} Put the right one there, or in {VARIABLE}."
    if (kept := read_key(path)) and sealing.fingerprint(kept) == fingerprint:
        return f"{VARIABLE} {problem} The one in {path} is, so unset the variable."
    return f"{VARIABLE} {problem} Set the right one. To replace a key, run `trimtab change-key`."
