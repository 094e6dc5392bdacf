import contextlib
import json
import shutil
import subprocess
import zipfile

import pytest

from tests.support.fleet import TRIMTAB
from tests.support.network import Wire
from tests.support.programs import PRODUCTION
from tests.support.waiting import until
from trimtab_agent.shared.canary import boot_sector

EMBEDDED = {"DATABASE_URL": "", "BROKER_URL": ""}


@pytest.fixture
def exits():
    with contextlib.ExitStack() as stack:
        yield stack


def trimtab(server, *arguments, fails=False):
    done = subprocess.run([TRIMTAB, *arguments, "--data", server.data], env=server.env, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (int(fails), False), done.stderr
    return done.stderr if fails else done.stdout


def index_of(server, name):
    return int(server.call("GET", f"health/service/{name}").headers["X-Consul-Index"])


def rows_in(backup, *tables):
    with zipfile.ZipFile(backup) as archive:
        return {name: sorted(map(str, map(json.loads, archive.open(f"tables/{name}.jsonl")))) for name in tables}


@pytest.mark.both_stacks
def test_a_running_embedded_server_moves_to_this_stack_and_its_old_backup_rolls_nothing_back(
    own_server, tmp_path, exits
):
    old, backup, site = own_server(**EMBEDDED).start(), tmp_path / "old.zip", tmp_path / "site"
    wire, motd = exits.enter_context(Wire(old.port)), tmp_path / "motd"
    agent = old.agent("--configure", "--allow-plain-http", url=wire.url, environment="prod")
    auth, disk = old.as_admin, {"file": boot_sector()}
    image = old.http.post("/api/v1/images/", data={"name": "boot", "format": "raw"}, files=disk, headers=auth).json()
    site.mkdir()

    def push(server, text):
        (site / "site.yaml").write_text(f"resources: [{{type: file, path: {motd}, content: {text}}}]")
        env = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret}
        subprocess.run([TRIMTAB, "env", "push", "prod", site], env=env, check=True, capture_output=True)

    push(old, "first")
    agent.add("early")
    probe = {"Name": "up", "Status": "passing", "Definition": {"TCP": "db.invalid:5432"}}
    agent.call(
        "PUT", "catalog/register", json={"Node": "db", "Address": "db.invalid", "Check": probe}
    ).raise_for_status()
    external = old.read("health/node/db")
    assert agent.call("PUT", f"kv/db/password?flags={2**64 - 1}", content="as it was saved").json()
    until(lambda: old.rows("runs", state="intentional"), "the first run")
    assert "1 images" in trimtab(old, "backup", backup)
    assert backup.stat().st_mode & 0o077 == 0

    assert b"as it was saved" not in zipfile.ZipFile(backup).read("tables/kv.key.jsonl")
    agent.call("PUT", "kv/db/password", content="later"), agent.call("PUT", "kv/db/later")
    for _ in range(2):  # so that the agent follows them
        assert agent.read("kv/db/?keys") == ["db/later", "db/password"]
    push(old, "second")
    for name in ("late-1", "late-2"):
        agent.add(name, old.token(name))
    until(lambda: motd.read_text() == "second", "the second revision")
    issued = index_of(old, "late-2")
    for process in (old.beat, old.worker, old.web):
        process.stop()

    new = own_server()
    if PRODUCTION:  # such a move may stay in its folder
        shutil.copytree(old.data, new.data, ignore=shutil.ignore_patterns("images", "queue", "listeners"))
    assert "revocations" in trimtab(new, "restore", backup)
    trimtab(new, "backup", tmp_path / "new.zip")
    still = ("access.user", "access.token", "access.token_policies", "environments.blob", "environments.rollout")
    assert rows_in(tmp_path / "new.zip", *still, "hypervisors.image") == rows_in(backup, *still, "hypervisors.image")
    assert (new.data / "images" / image["id"]).read_bytes() == boot_sector()
    if PRODUCTION:
        old.data = new.data
        for command in ("backup", tmp_path / "stale.zip"), ("manage", "check"):
            assert "has moved to PostgreSQL" in trimtab(old, *command, fails=True)

    wire.upstream_port = new.start().port
    assert new.read("health/node/db") == external != []
    assert min(index_of(new, name) for name in ("early", "late-2", "never-seen")) > issued
    assert "first" in str(new.api("GET", f"rollouts/{new.rows('rollouts')[0]['id']}/diff/"))  # it is stored encrypted
    assert new.call("GET", "kv/db/password?raw").text == "as it was saved"
    assert new.read("kv/db/password")[0]["Flags"] == 2**64 - 1
    until(lambda: agent.call("GET", "kv/db/?keys").text == '["db/password"]', "the agent's copy to go back too")
    until(lambda: len(new.findings(kind="service.zombie")) == 2, "the later services to show as zombies")
    new.api("POST", "restores/approve-zombies/")
    until(lambda: new.passing("late-1") and new.passing("late-2") and new.passing("early"), "all to be listed")

    until(lambda: "waits for an admin" in agent.status(), "the agent to hear of the hold")
    assert motd.read_text() == "second"
    push(new, "third")
    new.api("POST", "restores/resume/")
    until(lambda: motd.read_text() != "second", "a run")
    assert motd.read_text() == "third"


@pytest.mark.both_stacks
def test_a_damaged_backup_changes_nothing_and_a_restore_overwrites_nothing(agent, own_server, tmp_path):
    backup, server = tmp_path / "backup.zip", own_server()
    agent.add("kept")
    trimtab(agent.server, "backup", backup)
    whole, bad = backup.read_bytes(), tmp_path / "bad.zip"
    middle = len(whole) // 3
    for damaged in (whole[:-100], whole[:middle] + bytes(200) + whole[middle + 200 :]):
        bad.write_bytes(damaged)
        assert "is damaged" in trimtab(server, "restore", bad, fails=True)
    assert list(server.data.iterdir()) == []

    # Sound as a zip file, it fails only when most tables are loaded.
    shutil.copy(backup, bad)
    with zipfile.ZipFile(bad, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("tables/services.service.jsonl", "")
    assert "services.service has 0 rows" in trimtab(server, "restore", bad, fails=True)

    trimtab(server, "restore", backup)
    assert "The database is in use" in trimtab(server, "restore", backup, fails=True)
    assert "exists" in trimtab(server, "backup", backup, fails=True)
    server.start_web()
    assert server.listed("kept") == ["kept"]


def test_a_backup_of_a_mistyped_folder_makes_none(own_server, tmp_path):
    server = own_server()

    assert "does not exist" in trimtab(server, "backup", tmp_path / "backup.zip", fails=True)
    assert not server.data.exists()
