"""Encryption at rest, through the commands: the upgrade, a missing or wrong key, and a change of key."""

import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.at_rest import in_clear
from tests.support.fleet import TRIMTAB
from tests.support.programs import PRODUCTION
from tests.support.release_1 import PLANTED, STORED
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
OLD, NEW = "old-key-" * 7, "new-key-" * 7
KILLED_AT = """
import os, pkgutil, sys, django
from project.cli import main
django.setup()
owner, name = pkgutil.resolve_name(sys.argv.pop(1)), sys.argv.pop(1)
real, wanted = getattr(owner, name), sys.argv.pop(1)
def dying(*arguments, **options):
    return os.kill(os.getpid(), 9) if wanted in repr(arguments) else real(*arguments, **options)
setattr(owner, name, dying)
main()
"""
READ_BACK = """
import json
from apps.core.actor import SYSTEM
from apps.environments.actions.rollouts import push
from apps.environments.runs.catalogs import catalog
from trimtab_agent.shared.runs import CatalogAsk
route, cluster = Route.objects.get(name="kept"), Cluster.objects.get(name="kept")
config, classes = HostConfig.objects.get(host__name="web-1"), ClassSet.objects.get(class_names="postgresql")
rollout = config.host.environment.rollouts.get()
ask = CatalogAsk(environment="production", rollout=rollout.pk, facts=config.facts)
print(json.dumps({
    "variable": rollout.variables["password"],
    "class": classes.classes["postgresql"]["password"],
    "parameter": classes.parameters["password"],
    "user-data": Instance.objects.get(name="nightly").user_data,
    "diff": Run.objects.earliest("pk").events[0]["diff"],
    "body": UnreadableReport.objects.get().content.decode(),
    "token": cluster.endpoint().token,
    "webhook": route.webhook()[1],
    "serial": Console.objects.first().serial_log,
    "lost": [str(each) for each in (Route.objects.get(webhook_is_lost=True), Cluster.objects.get(token_is_lost=True))],
    "same push": push("production", rollout.revision.read(), actor=SYSTEM)[0] == rollout,
    "file": catalog(config.host.agents.get(), ask).resources[-1].content,
}))
"""


def python(server, *arguments):
    env = server.env | {"TRIMTAB_DATA": str(server.data), "DJANGO_SETTINGS_MODULE": "project.settings"}
    return subprocess.run([sys.executable, *arguments], env=env, cwd=ROOT, timeout=120).returncode


def kill_at(server, owner, function, argument, *command):
    assert python(server, "-c", KILLED_AT, owner, function, argument, *command) == -signal.SIGKILL


def trimtab(server, command, *arguments, fails=False, **env):
    line = [TRIMTAB, command, "--data", server.data, *arguments]
    done = subprocess.run(line, env=server.env | env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Traceback" in done.stderr) == (int(fails), False), done.stderr
    return done.stderr if fails else done.stdout


def set_password(server):
    server.api("PATCH", "environments/default/", {"variables": {"password": "hunter2"}})


def password(server):
    return server.api("GET", "environments/default/")["variables"]["password"]


@pytest.mark.both_stacks
def test_release_1s_database_is_encrypted_whole_though_the_upgrade_is_killed_twice(own_server):
    server = own_server()
    vacuumed = {"deleted"} if PRODUCTION else set()  # PostgreSQL may clear a deleted row away at any time
    assert python(server, "-m", "tests.support.release_1") == 0
    assert in_clear(server) >= {*PLANTED, "template", "manifest", "digest"} - {"token", "webhook"} - vacuumed

    key = (server.data / "secret.key").rename(server.folder / "key")
    assert "The secret key is missing" in trimtab(server, "web", "--bind", "127.0.0.1:0", fails=True)
    key.rename(server.data / "secret.key")
    web = ("web", "--bind", f"127.0.0.1:{server.port}")
    kill_at(server, "apps.core.sealing", "encrypt", "in-diff-hunter2", *web)
    kill_at(server, "apps.core.resealing", "scrub", "", *web)
    assert in_clear(server) & ({"deleted", "diff"} - vacuumed)
    server.start_web()

    assert in_clear(server) == set()
    with zipfile.ZipFile(STORED / "agents.zip") as archive:
        expected = PLANTED | {"lost": ["lost", "lost"], "file": archive.read("web-1/etc/web.conf").decode()}
    del expected["deleted"]
    expected["same push"] = True
    assert json.loads(trimtab(server, "manage", "shell", "-c", READ_BACK).splitlines()[-1]) == expected


def test_every_command_refuses_a_missing_or_wrong_key_and_makes_none(own_server, tmp_path):
    server = own_server()
    server.start_web()
    server.web.stop()
    path = server.data / "secret.key"
    commands = [("web", "--bind", "127.0.0.1:0"), ("worker",), ("beat",), ("manage", "check"), ("change-key",)]
    commands.append(("backup", tmp_path / "backup.zip"))

    assert "unset the variable" in trimtab(server, "beat", fails=True, TRIMTAB_SECRET_KEY=NEW)
    path.write_text(NEW)
    for command in commands[0], commands[-2]:  # one function judges the key, and below each is seen to call it
        assert f"The key in {path} is not the secret key" in trimtab(server, *command, fails=True)
    path.write_text("\n")
    assert f"{path} is empty" in trimtab(server, "beat", fails=True)
    path.unlink()
    for command in commands:
        assert f"{path} does not exist" in trimtab(server, *command, fails=True)
    assert not path.exists()


@pytest.mark.both_stacks
def test_a_change_of_key_stops_running_processes_and_survives_being_killed(own_server):
    server = own_server(workers=2).start()
    set_password(server)
    path = server.data / "secret.key"
    keys = [path.read_text()]

    kill_at(server, "apps.core.resealing", "rewrite", "Rollout", "change-key")
    assert (path.read_text(), password(server)) == (keys[0], "hunter2")

    trimtab(server, "change-key")
    keys.append(path.read_text())
    until(lambda: not server.web.running and not server.beat.running, "web and beat to stop")
    server.beat.start()  # as its supervisor would; a worker notices only when it is given a job
    until(lambda: not server.worker.running, "the worker to stop")
    server.beat.stop()
    for process in (server.web, server.worker, server.beat):
        assert "another secret key now" in process.output()
        process.log.unlink()  # a job that the change cut short may have left a traceback

    kill_at(server, "pathlib:Path", "replace", "secret.key.new'), PosixPath", "change-key")  # just after the commit
    assert path.read_text() == keys[-1]
    server.start_web()
    assert len({*keys, path.read_text()}) == 3
    assert (password(server), path.with_name("secret.key.new").exists()) == ("hunter2", False)


def test_a_key_from_the_environment_is_changed_there_and_never_written_down(own_server):
    server = own_server(SECRET_KEY=OLD)
    server.start_web()
    set_password(server)
    server.web.stop()

    assert "give the new one in TRIMTAB_NEW_SECRET_KEY" in trimtab(server, "change-key", fails=True)
    assert "at least 32" in trimtab(server, "change-key", fails=True, TRIMTAB_NEW_SECRET_KEY="short")
    assert "Encrypted" in trimtab(server, "change-key", TRIMTAB_NEW_SECRET_KEY=NEW)
    assert "already" in trimtab(server, "change-key", TRIMTAB_NEW_SECRET_KEY=NEW)
    assert "TRIMTAB_SECRET_KEY is not the secret key" in trimtab(server, "worker", fails=True)

    server.web.env["TRIMTAB_SECRET_KEY"] = NEW
    server.start_web()
    assert (password(server), list(server.data.glob("secret.key*"))) == ("hunter2", [])
