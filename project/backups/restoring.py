"""`trimtab restore`. It overwrites nothing, and after a failure it can be run again."""

import os
import shutil
import zipfile
import zlib
from pathlib import Path

import django
import msgspec
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from apps.core.sealing import BrokenSeal
from project import environment
from project.backups import layout, tables
from project.commands.keys import clear_old_copies
from project.data_folder import MOVED_MARK, SQLITE_FILE, data_folder
from trimtab_agent.system.durable import writing_whole
from trimtab_agent.terminal.errors import CommandFailed


class _Format(msgspec.Struct):
    format: int


def restore(file: Path) -> list[str]:
    data = data_folder()
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _checked_manifest(archive, file)
            files = _files_to_write(archive, data)
            _use_its_key(archive)
            django.setup()
            _require_fit(manifest)
            for name in files:
                _extract(archive, name, data / name)
            held = _fill_database(archive, manifest)
            if connection.vendor == "postgresql" and (data / SQLITE_FILE).exists():
                (data / MOVED_MARK).touch()
            clear_old_copies()
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise CommandFailed(f"{file} is damaged, or is not a Trimtab backup: {error}") from None
    except BrokenSeal:
        raise CommandFailed(f"The key in {file} is not the one that its rows are encrypted under.") from None
    except DatabaseError as error:
        raise CommandFailed(f"Cannot restore into the database: {str(error).strip()}") from None
    except OSError as error:
        raise CommandFailed(f"Cannot restore: {error}") from None
    return [
        f"Restored {held} into {data} and {connection.display_name}.",
        "Warning: all that came later is lost, revocations too. Delete again the tokens and users that were deleted",
        "  since, and revoke the agents that were. Hosts that joined since must join again.",
        "Every session has ended, and no lock is given out for a minute or more after the server starts.",
        "Runs, builds and removals are held. Start the server, push newer revisions again, then press Resume.",
    ]


def _checked_manifest(archive: zipfile.ZipFile, file: Path) -> layout.Manifest:
    text = archive.read(layout.MANIFEST)
    if (found := msgspec.json.decode(text, type=_Format).format) > layout.FORMAT:
        raise CommandFailed(f"{file} is from a newer Trimtab (format {found}). Upgrade this one.")
    if damaged := archive.testzip():
        raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    return msgspec.json.decode(text, type=layout.Manifest)


def _files_to_write(archive: zipfile.ZipFile, data: Path) -> list[str]:
    names = [name.removeprefix(layout.FILES) for name in archive.namelist() if name.startswith(layout.FILES)]
    for name in filter(layout.KEYS.fullmatch, names):
        if (data / name).exists() and (data / name).read_bytes() != archive.read(layout.FILES + name):
            raise CommandFailed(f"{data} has another install's {name}. Restore into a new folder.")
    kinds = [layout.KEYS, layout.IMAGE]
    if not (data / "agent").exists():  # an agent's present state is newer than the backup's
        kinds.append(layout.LOCAL_AGENT)
    return [name for name in names if any(kind.fullmatch(name) for kind in kinds) and not (data / name).exists()]


def _use_its_key(archive: zipfile.ZipFile) -> None:
    key = archive.read(layout.FILES + layout.SECRET_KEY).decode().strip()
    if not key:
        raise zipfile.BadZipFile("its secret key is empty")
    if environment.text("TRIMTAB_SECRET_KEY", key) != key:
        raise CommandFailed("TRIMTAB_SECRET_KEY is not the backup's key, which its stored secrets need. Unset it.")
    os.environ["TRIMTAB_SECRET_KEY"] = key  # the folder does not have it yet


def _require_fit(manifest: layout.Manifest) -> None:
    loader = MigrationLoader(connection)
    if tables.unknown_among(manifest.migrations, loader):
        raise CommandFailed(f"This backup is from Trimtab {manifest.version}, which is newer. Upgrade this one.")
    if loader.applied_migrations:
        raise CommandFailed("The database is in use. Restore into a new folder, or an empty PostgreSQL database.")


def _extract(archive: zipfile.ZipFile, name: str, path: Path) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with archive.open(layout.FILES + name) as source, writing_whole(path, f".{path.name}.draft") as target:
        shutil.copyfileobj(source, target, 2**20)


def _fill_database(archive: zipfile.ZipFile, manifest: layout.Manifest) -> object:
    """One transaction, schema and all, so that no server ever finds the rows without the hold."""
    from apps.operations.actions import hold

    # SQLite changes a schema only with its foreign keys off, and cannot turn them off within a transaction.
    with connection.constraint_checks_disabled(), transaction.atomic():
        models = tables.models_at(manifest.migrations, _migrate(manifest.migrations))
        tables.empty(models.values())
        for name, table in manifest.tables.items():
            with archive.open(layout.member_of(name)) as lines:
                if (count := tables.load(models[name], table.columns, lines)) != table.rows:
                    raise zipfile.BadZipFile(f"{name} has {count} rows of {table.rows}")
        connection.check_constraints()
        _migrate()
        return hold(manifest.taken_at)


def _migrate(targets: list[tables.Migration] | None = None) -> MigrationLoader:
    # PostgreSQL alters no table whose checks still wait for the commit.
    executor = MigrationExecutor(connection, lambda *_: connection.check_constraints())
    executor.migrate(targets or executor.loader.graph.leaf_nodes())
    return executor.loader
