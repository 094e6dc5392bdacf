"""What a release stored must open in every later one. Each folder has a demo's backup, and three of its agents."""

import json
import subprocess
import zipfile

import pytest

from tests.support import store_release
from tests.support.at_rest import in_clear
from tests.support.fleet import AGENT, TRIMTAB
from tests.support.waiting import until

RELEASES = sorted(store_release.STORED.iterdir())


def run(*command, env=None):
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def row_counts(backup):
    with zipfile.ZipFile(backup) as archive:
        return {name: table["rows"] for name, table in json.loads(archive.read("backup.json"))["tables"].items()}


def stored_agent(server, stored, name, *arguments):
    """Not started yet. Its checks and paths are turned to this test's own server and folder."""
    agent = server.new_agent(*arguments, name=name, join="")
    with zipfile.ZipFile(stored / "agents.zip") as archive:
        archive.extractall(server.folder / "stored")
    (server.folder / "stored" / name / "state").rename(agent.data)
    (agent.data / "status.json").unlink()  # or it would answer for the agent
    for path in agent.data.rglob("*.json"):
        content = path.read_bytes().replace(bytes(store_release.DEMO_FOLDER), bytes(server.folder / "stored"))
        path.write_bytes(content.replace(store_release.DEMO_ADDRESS.encode(), b"127.0.0.1:%d" % server.port))
    return agent


@pytest.mark.both_stacks
@pytest.mark.parametrize("stored", RELEASES, ids=lambda folder: folder.name)
def test_a_releases_backup_and_agents_open_whole(own_server, stored, tmp_path):
    server = own_server()
    run(TRIMTAB, "restore", stored / "backup.zip", "--data", server.data, env=server.env)
    assert in_clear(server) == set()
    run(TRIMTAB, "backup", tmp_path / "again.zip", "--data", server.data, env=server.env)
    with zipfile.ZipFile(tmp_path / "again.zip") as archive:
        assert b"dmFyaWFibGVz" not in archive.read("tables/environments.blob.jsonl")  # "variables" in base64
    kept = row_counts(tmp_path / "again.zip")
    thinned = [table for table, rows in row_counts(stored / "backup.zip").items() if kept[table] < rows]
    assert set(thinned) - {"kv.session"} == {"core.pulse"}  # a restore ends sessions, and processes' signs of life

    server.start_web()
    assert [len(server.rows(route)) for route in ("hosts", "runs", "instances", "images")] == [9, 7, 3, 3]
    assert "nightly.reports.instance.consul" in [row["dns_name"] for row in server.rows("instances")]

    if stored.name != "1":
        assert server.call("GET", f"kv/{store_release.KEY}?raw", store_release.TOKEN).content == store_release.VALUE
        assert store_release.TOKEN in [token["SecretID"] for token in server.read("acl/tokens")]
        assert list(server.read("catalog/node/orders-db")["Services"]) == ["postgres"]
        assert [row["key"] for row in server.rows("environments/production/secrets")] == ["password"]

    diffs = [server.api("GET", f"rollouts/{row['id']}/diff/") for row in server.rows("rollouts")]
    assert "{{ vars.log_level }}" in str(diffs)

    api = stored_agent(server, stored, "api-1").start()
    assert "billing" in api.services()  # registered through the API, so only its state knows of it

    hypervisor = stored_agent(server, stored, "hv-1", "--libvirt", "simulated://", "--allow-plain-http").start()
    until(lambda: hypervisor.status().count("running  this agent") == 3, "its three guests")

    web = stored_agent(server, stored, "web-1")
    assert run(AGENT, "backups", "--data", web.data).count("web.conf") == 3
