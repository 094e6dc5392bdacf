"""Commands, catalog services and plugins' resources."""

import json
import os
import signal
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.host import mode_of, needs_root
from tests.support.waiting import until
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.shared.resources import (
    CatalogService,
    Command,
    File,
    PluginResource,
)


def shell(script, **fields):
    return Command(path=script, run=("sh", "-c", script), **fields)


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_guarded_command_is_labelled_by_its_guard(host, sensitive):
    made = host.root / "made"
    command = shell("touch made", cwd=str(host.root), creates=str(made), sensitive=sensitive)
    assert (host.apply(command, noop=True), made.exists()) == (["pending run intentional"], False)
    assert host.apply(command) == ["run intentional"]
    made.unlink()
    assert host.apply(command) == ["run corrective"]
    assert host.apply(command) == []
    command = replace(command, creates="", unless=("false",), only_if=("true",))
    assert host.apply(command) == ["run intentional"]
    assert host.apply(command) == ["run action"]
    assert host.apply(replace(command, only_if=("false",)), noop=True) == []


def test_an_owed_run_outlasts_a_skip_and_its_own_failure(host):
    file, gate = File(path=host.path("f")), Command(path="gate", run=("false",))
    reload = shell("test -e ready", cwd=str(host.root), on_change=(file.key,))
    assert host.apply(file, reload, noop=True) == ["pending ensure intentional", "pending run action"]
    assert host.apply(file, gate, replace(reload, requires=(gate.key,)))[-1] == "skipped run"
    assert host.apply(file, reload) == ["failed run action"]
    (host.root / "ready").touch()
    assert host.apply(file, reload) == ["run action"]
    assert host.apply(file, reload) == []


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_the_time_limit_kills_the_whole_group(host):
    assert host.apply(shell("sleep 600 & echo $!; wait", timeout=1)) == ["failed run action"]
    message, pid = host.events[0].message.split("\n")
    assert message == "The command was killed at its time limit of 1 s."
    until(lambda: not is_running(pid))


def test_a_daemon_that_a_command_starts_does_not_hold_up_the_run(host):
    assert host.apply(shell("sleep 600 & echo $! > pid", cwd=str(host.root), timeout=30)) == ["run action"]
    pid = int((host.root / "pid").read_text())
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)


def test_a_failure_shows_the_end_of_the_output_unless_it_is_sensitive(host, monkeypatch):
    monkeypatch.setenv("LEAK", "leaked")
    command = shell(r'cat; seq 50000; printf "\0[$LEAK$WORD]"; exit 3', env={"WORD": "hunter2"})
    host.apply(command)
    assert host.events[0].message.startswith("The command exited with 3.")
    assert host.events[0].message.endswith("50000\n\ufffd[hunter2]")
    host.apply(replace(command, sensitive=True))
    assert (host.events[0].message, host.events[0].after) == ("The command exited with 3.", None)


@needs_root
def test_a_command_has_only_its_users_rights(host, user):
    command = shell("echo $(id -u) $(id -G) $HOME > who", user=user.pw_name, cwd=user.pw_dir)
    assert host.apply_in_child(command, prepare=lambda: os.setgroups([0, 4])) == 0
    assert (host.root / "home/who").read_text() == f"{user.pw_uid} {user.pw_gid} {user.pw_dir}\n"
    (host.root / "vault").mkdir(mode=0o700)
    assert host.apply(shell("true", user=user.pw_name, cwd=host.path("vault"))) == ["failed run action"]


def test_service_files_are_those_of_the_catalog(host):
    service = CatalogService(path="../web 1", name="web", definition={"name": "web", "port": 80})
    assert host.apply(service) == ["ensure intentional"]
    (file,) = host.services.iterdir()
    assert (json.loads(file.read_text()), mode_of(file)) == ({"service": service.definition}, 0o600)
    service = replace(service, definition={"name": "web"})
    assert host.apply(service) == ["definition intentional"]
    file.write_text("{}")
    (host.services / "other.json").touch()
    assert host.apply(service) == ["definition corrective", "ensure corrective"]
    assert host.apply(noop=True) == ["pending ensure intentional"]
    assert host.apply() == ["ensure intentional"]
    assert (host.events[0].path, list(host.services.iterdir())) == ("../web 1", [])


@pytest.mark.parametrize("function", ["write", "refresh"])
def test_a_change_calls_a_plugin_once_and_again_until_that_succeeds(host, function):
    things, calls = {}, []
    host.plugin = {"read": things.get, "write": things.__setitem__}
    conf = File(path=host.path("conf"), content="a")
    thing = PluginResource(path="t", plugin="thing", on_change=(conf.key,), has_refresh=function == "refresh")
    assert host.apply(conf, thing) == ["ensure intentional"] * 2

    conf = replace(conf, content="b")
    host.plugin[function] = lambda *_: 1 / 0
    assert host.apply(conf, thing, noop=True)[1] == "pending on_change action"
    assert host.apply(conf, thing)[1] == "failed on_change action"
    host.plugin[function] = lambda *arguments: calls.append(arguments)
    assert (host.apply(conf, thing), host.apply(conf, thing), calls) == (["on_change action"], [], [("t", {})])


def test_a_timeout_that_was_taken_for_a_property_is_explained(host):
    host.plugin = {"read": lambda _: {}, "write": lambda *_: None}
    assert host.apply(PluginResource(path="t", plugin="thing", properties={"timeout": 5})) == ["failed timeout adopted"]
    assert host.events[0].message.endswith("TRIMTAB_KEYS = ['timeout']")


def test_a_plugin_is_held_to_the_declared_properties(host):
    things = {}
    host.plugin = {"read": things.get, "write": things.__setitem__, "remove": things.pop}
    thing = PluginResource(path="t", plugin="thing", properties={"ports": (1, 2)})
    assert host.apply(thing) == ["ensure intentional"]
    things["t"] = {"ports": [1, 2], "other": 1}
    assert host.apply(thing) == []
    things["t"] = {"ports": ["\0" * 5000]}
    assert host.apply(thing) == ["ports corrective"]
    host.plugin["write"] = lambda name, properties: None
    assert host.apply(replace(thing, properties={"ports": []})) == ["failed ports intentional"]
    assert (host.apply(replace(thing, absent=True)), things) == (["ensure intentional"], {})


@pytest.mark.parametrize("error", [Failed, ValueError])
def test_a_sensitive_plugins_error_is_withheld(host, error):
    def write(name, properties):
        raise error(f"bad {properties}")

    host.plugin = {"read": lambda name: {"word": "hunter1"}, "write": write}
    thing = PluginResource(path="t", plugin="thing", properties={"word": "hunter2"}, sensitive=True)
    assert host.apply(thing) == ["failed word adopted"]
    assert "hunter" not in repr(host.events) + "".join(path.read_text() for path in host.records.iterdir())


@pytest.mark.parametrize("guard", ["unless", "only_if"])
@pytest.mark.parametrize(("program", "status"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_guard_that_cannot_run_fails_its_command(host, guard, program, status):
    command = shell("touch made", cwd=str(host.root), **{guard: ("sh", "-c", program)})

    assert (host.apply(command), (host.root / "made").exists()) == (["failed run"], False)
    assert host.events[0].message.startswith(f"The guard `{guard}` exited with {status}")


def test_in_noop_a_guard_may_lack_a_program_that_is_pending(host):
    script = File(path=host.path("check"), content="#!/bin/sh\n", mode=0o755)
    command = shell("true", unless=("sh", "-c", f"{script.path} --quiet"))

    assert host.apply(script, command, noop=True) == ["pending ensure intentional", "pending run intentional"]


def test_a_changed_service_shows_short_hashes(host):
    for port in (80, 81):
        host.apply(CatalogService(path="web", name="web", definition={"name": "web", "port": port}))
    (event,) = host.events

    assert (len(event.before), len(event.after), event.before != event.after) == (19, 19, True)


def test_a_guard_may_ask_whether_a_program_exists(host):
    host.apply(shell("touch made", cwd=str(host.root), unless=("sh", "-c", "command -v no-such-program")))

    assert (host.root / "made").exists()
