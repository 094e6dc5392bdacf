"""`trimtab backup`."""

import os
import zipfile
from pathlib import Path

import django
import msgspec
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from apps.core import sealing
from project.backups import layout, tables
from project.commands.keys import require_key, stored_fingerprint
from project.data_folder import SQLITE_FILE, data_folder
from trimtab_agent import __version__
from trimtab_agent.system.durable import writing_whole
from trimtab_agent.terminal.errors import CommandFailed


def back_up(file: Path) -> list[str]:
    if file.exists():
        raise CommandFailed(f"{file} exists. Give the backup a new name.")
    data = data_folder()
    if not (os.environ.get("TRIMTAB_DATABASE_URL") or (data / SQLITE_FILE).exists()):
        raise CommandFailed(f"{data} has no database. Name the server's folder with --data.")
    django.setup()
    require_key()
    try:
        with (
            writing_whole(file) as draft,
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
        ):
            manifest, images = _write_tables(archive)
            missing = _write_files(archive, data, images)
            archive.writestr(layout.MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
    except DatabaseError as error:
        raise CommandFailed(f"Nothing was written. Cannot read the database: {str(error).strip()}") from None
    except OSError as error:
        raise CommandFailed(f"Nothing was written to {file}: {error}") from None
    rows = sum(table.rows for table in manifest.tables.values())
    return [
        f"Wrote {file}: {rows:,} rows, {len(images) - len(missing)} images, {file.stat().st_size / 2**20:,.1f} MiB.",
        "It holds the server's keys and secrets. Guard it as you guard the data folder.",
        *(f"Warning: the file of the image {name} is not in {data}, so the backup lacks it." for name in missing),
    ]


def _write_tables(archive: zipfile.ZipFile) -> tuple[layout.Manifest, dict[str, str]]:
    """Also returns the names of that moment's images, by path."""
    from apps.core.changes import snapshot

    with snapshot():
        loader, taken_at = MigrationLoader(connection), timezone.now()
        if unknown := tables.unknown_among(loader.applied_migrations, loader):
            raise CommandFailed(f"A newer Trimtab has migrated this database ({unknown[0]}). Back it up with that one.")
        if not (migrations := tables.last_applied(loader)):
            raise CommandFailed("The database is empty: no server has run on it.")
        sealing.require_key(stored_fingerprint())  # it may have been changed since the start
        models, written = tables.models_at(migrations, loader), {}
        for name, model in models.items():
            with archive.open(layout.member_of(name), "w", force_zip64=True) as lines:
                written[name] = tables.dump(model, lines)
        kept = models["hypervisors.image"]._base_manager.exclude(state="rejected").values_list("pk", "name")
        images = {f"images/{key}": name for key, name in kept}
    return layout.Manifest(layout.FORMAT, __version__, taken_at, migrations, written), images


def _write_files(archive: zipfile.ZipFile, data: Path, images: dict[str, str]) -> list[str]:
    """Returns the images whose files are gone."""
    archive.writestr(layout.FILES + layout.SECRET_KEY, f"{settings.SECRET_KEY}\n")
    for path in sorted({*data.glob("*"), *data.glob("*/*")} - {data / layout.SECRET_KEY}):
        name = path.relative_to(data).as_posix()
        if (layout.KEYS.fullmatch(name) or layout.LOCAL_AGENT.fullmatch(name)) and path.is_file():
            archive.writestr(layout.FILES + name, path.read_bytes())
    missing = []
    for name, image in images.items():
        try:
            archive.write(data / name, layout.FILES + name)
        except FileNotFoundError:
            missing.append(image)
    return missing
