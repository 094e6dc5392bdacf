"""Copies of a migrated database, since migrating from nothing takes longer than most tests.

Each original is made once for all workers, and kept for later runs until a migration changes.
"""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import django
import psycopg

from project.data_folder import SQLITE_FILE
from tests.support.stack import postgres_program

ROOT = Path(__file__).parents[2]


def fill_if_empty(data, url):
    """The PostgreSQL database at `url`, or with none the SQLite file in the folder `data`."""
    if url:
        fill_postgres(url)
    elif not (data / SQLITE_FILE).exists():
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.copy(sqlite_file(), data)


def sqlite_file():
    return _original(SQLITE_FILE, _migrate)


def fill_postgres(url):
    def make(folder):
        _migrate(folder, url)
        _run(postgres_program("pg_dump"), "--no-owner", "--file", folder / "postgres.sql", url)

    if _is_empty(url):
        dump = _original("postgres.sql", make)
        if _is_empty(url):  # or the dump has just been made from it
            _run(postgres_program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", dump, url)


def _is_empty(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT to_regclass('django_migrations') IS NULL").fetchone()[0]


def _original(name, make):
    """`make` leaves a file of that name in the folder that it is given."""
    path = _folder() / name
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as draft:
                make(Path(draft))
                Path(draft, name).rename(path)
    return path


@cache
def _folder():
    digest = hashlib.sha256(django.__version__.encode())
    for path in sorted([*ROOT.glob("apps/*/migrations/*.py"), *ROOT.glob("apps/core/seal*.py")]):
        digest.update(path.name.encode() + path.read_bytes())
    folder = ROOT / ".pytest_cache/migrated" / digest.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _migrate(data, url=""):
    command = [sys.executable, "-m", "project", "manage", "--data", data, "migrate", "--skip-checks"]
    _run(*command, env={"TRIMTAB_DATABASE_URL": url})


def _run(*command, env=None):
    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
