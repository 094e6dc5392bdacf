"""Adds this release's folder to tests/fixtures/stored: `.venv/bin/python -m tests.support.store_release 2`."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx

from tests.support.fleet import TRIMTAB
from tests.support.waiting import until

CHECKOUT = Path(__file__).parents[2]
STORED = CHECKOUT / "tests" / "fixtures" / "stored"
DEMO_FOLDER, DEMO_ADDRESS = Path("/tmp/trimtab-demo"), "127.0.0.1:18231"
AGENTS = ("api-1", "web-1", "hv-1")
# What the demo does not make by itself.
KEY, VALUE = "app/motd", b"stored \xff"
TOKEN = "5d1c6a1e-7c58-4f0b-9a54-3c1f0e6b2a77"
EXTERNAL = {"Node": "orders-db", "Address": "192.0.2.7", "Service": {"Service": "postgres", "Port": 5432}}


def _add_to_demo():
    admin = {"Authorization": f"Bearer {(DEMO_FOLDER / 'admin.token').read_text().strip()}"}
    with httpx.Client(base_url=f"http://{DEMO_ADDRESS}", headers=admin, trust_env=False, timeout=60) as http:

        def put(path, **body):
            return http.put(path, **body).raise_for_status()

        put("/v1/acl/policy", json={"Name": "app", "Rules": 'key_prefix "app/" { policy = "read" }'})
        put("/v1/acl/role", json={"Name": "app", "Policies": [{"Name": "app"}]})
        put("/v1/acl/token", json={"SecretID": TOKEN, "Description": "stored", "Roles": [{"Name": "app"}]})
        put(f"/v1/kv/{KEY}", content=VALUE)
        session = put("/v1/session/create", json={"Node": "api-1", "Name": "stored"}).json()["ID"]
        put(f"/v1/kv/jobs/lock?acquire={session}")
        put("/v1/catalog/register", json=EXTERNAL)
        put("/api/v1/environments/production/secrets/password/", json={"value": "stored secret"})


def main(release):
    (folder := STORED / release).mkdir()
    log = DEMO_FOLDER.with_suffix(".log")
    with log.open("w") as output:
        command = [TRIMTAB, "up", "--demo", "--data", DEMO_FOLDER, "--bind", DEMO_ADDRESS]
        demo = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        until(lambda: "Trimtab is up" in log.read_text(), f"the demo, whose output is in {log}", 300)
        _add_to_demo()
    finally:
        demo.terminate()
        demo.wait()
    subprocess.run([TRIMTAB, "backup", folder / "backup.zip", "--data", DEMO_FOLDER], check=True)
    for launch in DEMO_FOLDER.glob("*/state/launch.json"):  # it says where the program is
        launch.write_text(launch.read_text().replace(str(CHECKOUT), "/opt/trimtab"))
    with zipfile.ZipFile(folder / "agents.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(path for name in AGENTS for path in (DEMO_FOLDER / name).rglob("*")):
            if path.is_file() or path.is_dir():
                archive.write(path, path.relative_to(DEMO_FOLDER))
    shutil.rmtree(DEMO_FOLDER)
    log.unlink()


if __name__ == "__main__":
    main(sys.argv[1])
