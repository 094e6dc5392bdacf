"""The agent's commands and its daemon as real processes, against a stand-in server."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.catalog_desk import CatalogDesk
from tests.support.host import needs_root
from tests.support.programs import Process, command_line
from tests.support.waiting import until
from trimtab_agent.config import memory, pauses, reported_run
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.shared.resources import CatalogService, Command, File
from trimtab_agent.shared.runs import Pause

AGENT = [sys.executable, "-m", "trimtab_agent"]


def command(data, *arguments, python=()):
    words = [sys.executable, *python, *AGENT[1:], *map(str, arguments), "--data", str(data)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


@pytest.fixture
def desk(tmp_path):
    with CatalogDesk(tmp_path / "data") as desk:
        yield desk


@pytest.fixture
def start(desk, tmp_path):
    started = []

    def start(*words):
        started.append(Process([*AGENT, *words, "--data", desk.data], tmp_path / f"{len(started)}.log").start())
        return started[-1]

    yield start
    for process in started:
        process.stop()
        assert "Traceback" not in process.output()


@pytest.fixture
def daemon(desk, start):
    return lambda *options: start("run", "--server", desk.url, "--http", "off", "--dns", "off", *options)


def report(desk, number):
    until(lambda: len(desk.reports) >= number, f"report {number}")
    return desk.reports[number - 1]


def test_apply_from_a_file_then_restore_what_it_replaced(tmp_path):
    site, data, motd = tmp_path / "site/site.yaml", tmp_path / "new/data", tmp_path / "motd"
    (site.parent / "plugins").mkdir(parents=True)
    (site.parent / "files").mkdir()
    (site.parent / "files/motd").write_text("new\n")
    (site.parent / "plugins/note.py").write_text(
        f"import json, pathlib\nfolder = pathlib.Path({str(tmp_path)!r})\n"
        "def read(name): return json.loads((folder / name).read_text()) if (folder / name).exists() else None\n"
        "def write(name, properties): (folder / name).write_text(json.dumps(properties))\n"
    )
    site.write_text(
        f"resources:\n  - {{type: file, path: {motd}, source: motd}}\n  - {{type: note, name: n, colour: red}}\n"
    )
    motd.write_text("old\n")

    preview = command(data, "apply", site, "--noop")
    assert "-old" in preview.stdout
    assert motd.read_text() == "old\n"
    done = command(data, "apply", site, "--json", python=["-X", "importtime"])
    assert (done.returncode, json.loads(done.stdout)["state"], motd.read_text()) == (0, "intentional", "new\n")
    assert json.loads((tmp_path / "n").read_text()) == {"colour": "red"}
    assert not [name for name in ("asyncio", "aiohttp") if name in done.stderr]

    assert str(motd) in command(data, "backups").stdout
    assert command(data, "restore", motd).returncode == 0
    assert command(data, "pause", "--for", "2h", "--reason", "hotfix").returncode == 0
    stopped = command(data, "apply", site)
    assert (stopped.returncode, "hotfix" in stopped.stdout, motd.read_text()) == (75, True, "old\n")


def test_a_bad_manifest_is_a_failed_run_with_file_and_line(tmp_path):
    (tmp_path / "site.yaml").write_text("resources:\n  - {type: file, path: /nowhere/a, colour: red}\n")
    done = command(tmp_path / "data", "apply", tmp_path / "site.yaml", "--json")

    assert (done.returncode, json.loads(done.stdout)["state"]) == (1, "failed")
    assert "site.yaml:2" in json.loads(done.stdout)["error"]


@pytest.mark.parametrize("fault", ["colour: red", "content: in a folder that is missing"])
def test_a_fault_is_placed_in_the_manifest_under_its_own_name(fault, tmp_path):
    (tmp_path / "web.yml").write_text(f"resources:\n  - {{type: file, path: {tmp_path}/missing/a, {fault}}}\n")
    done = command(tmp_path / "data", "apply", tmp_path / "web.yml")

    assert (done.returncode, "web.yml:2" in done.stdout, "site.yaml" in done.stdout) == (1, True, False)


def test_the_daemon_runs_at_start_on_an_order_and_after_a_pause(desk, daemon, start, tmp_path):
    began, gate = tmp_path / "began", tmp_path / "gate"
    desk.resources = [CatalogService(path="web", name="web", definition={"name": "web"})]
    daemon("--configure", "--allow-plain-http")
    assert (report(desk, 1).trigger, desk.services_at_report) == ("start", {"web"})
    assert desk.calls.index("config") < desk.calls.index("assignment")

    wait = f"touch {began}; until [ -e {gate} ]; do sleep 0.05; done"
    desk.resources = [Command(path="slow", run=("sh", "-c", wait), creates=str(gate))]
    desk.order(run=2)
    until(began.exists)
    pause, preview = start("pause", "--for", "1h", "--reason", "hotfix"), start("apply", "--noop")
    until(lambda: "Waiting" in pause.output() and "Waiting" in preview.output())
    until(lambda: desk.states[-1].pause)
    assert pause.running
    gate.touch()
    assert (pause.wait(), preview.wait()) == (0, 0)
    assert (report(desk, 2).trigger, report(desk, 3).noop, desk.services_at_report) == ("order", True, set())
    assert "hotfix" in command(desk.data, "status").stdout

    command(desk.data, "resume")
    assert not report(desk, 4).noop
    until(lambda: desk.states[-1].pause is None)


def test_a_daemon_that_starts_in_an_outage_enforces_the_cache_and_runs_again_after_it(desk, daemon, tmp_path):
    motd = tmp_path / "motd"
    desk.resources = [File(path=str(motd), source=desk.offer("managed"))]
    assert command(desk.data, "apply").returncode == 0
    desk.away = True
    motd.write_text("drifted")
    agent = daemon("--configure", "--allow-plain-http")
    until(lambda: "cached catalog" in agent.output())
    status = json.loads(command(desk.data, "status", "--json").stdout)["configuration"]
    assert (motd.read_text(), status["reports_waiting"], status["environment"]) == ("managed", 1, "staging")

    desk.away = False
    assert (bool(report(desk, 2).cached_since), report(desk, 3).cached_since) == (True, None)


def test_a_paused_host_that_was_moved_drops_its_cached_catalog(desk, daemon):
    folder = ConfigData(desk.data)
    reported_run.run(folder, uuid4(), "apply", False, lambda: None)
    pauses.begin(folder, Pause(time.time() + 600, "hotfix"))
    assert memory.cached_catalog(folder)
    desk.environment = "lab"
    daemon("--configure", "--allow-plain-http")

    assert until(lambda: desk.states)[0].pause.reason == "hotfix"
    assert memory.cached_catalog(folder) is None


def test_a_killed_run_is_reported_and_stopping_the_agent_ends_a_run(desk, daemon, tmp_path):
    noted = tmp_path / "pids"
    hang = (
        f"import os, time\nopen({str(noted)!r}, 'a', 1).write(f'{{os.getppid()}} {{os.getpid()}}\\n')\ntime.sleep(60)"
    )
    desk.plugins = {"staging": {"hang.py": hang}}

    def processes(number):
        until(lambda: noted.exists() and noted.read_text().count("\n") == number)
        return [int(pid) for pid in noted.read_text().splitlines()[-1].split()]

    agent = daemon("--configure", "--allow-plain-http")
    run, plugin = processes(1)
    assert f"PPid:\t{agent.pid}\n" in Path(f"/proc/{run}/status").read_text()
    os.kill(run, signal.SIGKILL)
    assert ("ended without a report" in report(desk, 1).error, report(desk, 1).rollout) == (True, 1)
    until(lambda: not command_line(plugin), seconds=10)

    desk.order(run=2)
    second = processes(2)
    agent.stop()
    assert not any(map(command_line, second))
    assert len(desk.reports) == 1


def test_configure_needs_tls_and_without_it_nothing_is_asked_for(desk, daemon):
    refused = daemon("--configure")
    assert (refused.wait(), "--configure obeys it" in refused.output()) == (78, True)

    daemon()
    until(lambda: desk.calls.count("heartbeat") >= 2)
    assert not {"config", "assignment"} & set(desk.calls)
    assert not (desk.data / "config").exists()
    assert "apply obeys it" in command(desk.data, "apply").stderr


def test_a_manifest_that_does_not_exist_is_named_and_nothing_starts(tmp_path):
    done = command(tmp_path / "data", "apply", tmp_path / "nope.yaml")

    assert (done.returncode, "nope.yaml: No such file" in done.stderr) == (78, True)


@needs_root
def test_a_read_only_data_folder_fails_runs_and_the_agent_goes_on(desk, tmp_path):
    words = ["run", "--server", desk.url, "--http", "off", "--dns", "off", "--configure", "--allow-plain-http"]
    agent = Process(["unshare", "--mount", *AGENT, *words, "--data", desk.data], tmp_path / "agent.log").start()
    in_its_mounts = ["nsenter", "--mount", "--target", str(agent.pid)]
    try:
        report(desk, 1)
        until(lambda: "Run (start)" in agent.output())
        subprocess.run([*in_its_mounts, "mount", "--bind", "-o", "ro", desk.data, desk.data], check=True)
        desk.order(run=2)
        assert ("Read-only file system" in report(desk, 2).error, report(desk, 2).order) == (True, 2)
        beats = desk.calls.count("heartbeat")
        until(lambda: desk.calls.count("heartbeat") > beats)

        subprocess.run([*in_its_mounts, "umount", "--lazy", desk.data], check=True)
        until(lambda: not desk.reports[-1].error, "a good run, with no new order")
    finally:
        agent.stop()
    assert "Traceback" not in agent.output()


def test_apply_does_not_succeed_while_the_environment_has_no_revision(desk):
    desk.rollout = 0
    done = command(desk.data, "apply", "--json")

    assert (done.returncode, json.loads(done.stdout)["state"]) == (75, "no_revision")


def test_a_run_from_a_file_takes_variables_and_labels(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/conf").write_text("{{ vars.port + 1 }} {{ vars.peers | join('+') }} {{ vars.note }}")
    resource = {"type": "file", "path": f"{tmp_path}/conf", "template": "conf"}
    groups = [{"match": {"labels": {"tier": "front"}}, "resources": [resource]}]
    (site := tmp_path / "site.yaml").write_text(json.dumps({"variables": {"port": 1}, "groups": groups}))
    (values := tmp_path / "values.yaml").write_bytes(b"\xef\xbb\xbfport: 2\r\npeers: [a, b]\r\n")
    given = ("--var", "port=80", "--vars", values, "--var", "note=x=y: #z", "--label", "tier=front")

    assert command(tmp_path / "data", "apply", site, *given).returncode == 0
    assert (tmp_path / "conf").read_text() == "81 a+b x=y: #z"

    values.write_text("- port\n")
    assert f"{values}:1: variables must be a mapping" in command(tmp_path / "data", "apply", site, *given).stderr
    assert "need a SITE.yaml" in command(tmp_path / "data", "apply", *given).stderr
