"""Run as a program, it leaves a data folder and database as release 1 did: its stored demo, and some passwords."""

import base64
import os
import zipfile
from pathlib import Path

STORED = Path(__file__).parents[1] / "fixtures" / "stored" / "1"
PLACES = ("variable", "class", "parameter", "user-data", "deleted", "diff", "body", "token", "webhook", "serial")
PLANTED = {place: f"pässword\\in-{place}-hunter2" for place in PLACES}


def _fernet(text, purpose, key):
    from cryptography.fernet import Fernet
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    derived = HKDF(SHA256(), length=32, salt=None, info=purpose.encode()).derive(key.encode())
    return Fernet(base64.urlsafe_b64encode(derived)).encrypt(text.encode()).decode()


def _plant(rows, key):
    for table in ("environments.setup", "environments.rollout"):
        rows[table].update(variables={"password": PLANTED["variable"]})
    classes = {"postgresql": {"password": PLANTED["class"]}}
    rows["puppet.classset"].create(host="db-1", classes=classes, parameters={"password": PLANTED["parameter"]})
    rows["puppet.unreadablereport"].create(size=1, content=PLANTED["body"].encode())
    rows["hypervisors.instance"].filter(name="nightly").update(user_data=PLANTED["user-data"])
    rows["hypervisors.console"].update(serial_log=PLANTED["serial"])
    run = rows["environments.run"].earliest("pk")
    run.events[0]["diff"] = PLANTED["diff"]
    run.save()
    for name, under in (("kept", key), ("lost", "an earlier key")):
        token = _fernet(PLANTED["token"], "Consul token", under)
        rows["consul.cluster"].create(name=name, url="http://127.0.0.1:1", sealed_token=token)
        hook = _fernet(PLANTED["webhook"], "alert-webhook", under)
        rows["alerts.route"].create(name=name, enabled=False, sealed_webhook_url=hook, sealed_webhook_secret=hook)
    # More free pages than the upgrade uses again, and too random for PostgreSQL to compress.
    deleted = b"".join(PLANTED["deleted"].encode() + os.urandom(300) for _ in range(10_000))
    rows["environments.blob"].create(sha256="0" * 64, content=deleted).delete()


def main():
    import django
    import msgspec
    from django.db import connection, transaction
    from django.db.migrations.executor import MigrationExecutor

    from project.backups import layout, tables
    from project.data_folder import data_folder, write_private

    with zipfile.ZipFile(STORED / "backup.zip") as archive:
        for name in ("secret.key", "admin.token"):
            write_private(data_folder() / name, archive.read(f"files/{name}").decode())
        django.setup()
        manifest = msgspec.json.decode(archive.read(layout.MANIFEST), type=layout.Manifest)
        executor = MigrationExecutor(connection)
        executor.migrate(manifest.migrations)
        models = tables.models_at(manifest.migrations, executor.loader)
        if connection.vendor == "sqlite":
            connection.cursor().execute("PRAGMA secure_delete = off")  # as outside Debian
        with transaction.atomic():
            tables.empty(models.values())
            for name, table in manifest.tables.items():
                tables.load(models[name], table.columns, archive.open(layout.member_of(name)))
            rows = {name: model._base_manager for name, model in models.items()}
            _plant(rows, archive.read("files/secret.key").decode().strip())


if __name__ == "__main__":
    main()
