"""The real `consul kv` and `consul lock`."""

import contextlib
import json
import re
import subprocess

import pytest

from tests.support.datacenters import rule
from tests.support.programs import peer_program
from tests.support.waiting import until


def environment(agent, token):
    return {"CONSUL_HTTP_ADDR": f"127.0.0.1:{agent.port}", "CONSUL_HTTP_TOKEN": token, "PATH": "/usr/bin:/bin"}


def test_consul_kv(datacenter, name):
    agent = datacenter.agent()
    env = environment(agent, datacenter.token(rule("key_prefix", f"{name}/", "write")))

    def kv(line, *more, given=b"", succeeds=True):
        command = [peer_program("consul"), "kv", *line.split(), *more]
        done = subprocess.run(command, env=env, input=given, capture_output=True, timeout=45)
        assert (done.returncode == 0) == succeeds, done.stderr
        return (done.stdout if succeeds else done.stderr).decode()

    assert "No key exists" in kv(f"get {name}/port", succeeds=False)
    kv(f"put -flags 18446744073709551615 {name}/port 80")
    kv("put", f"{name}/db/naïve key?", "-", given=b"\x00\xff\n")
    assert kv(f"get {name}/port") == "80\n"
    assert kv("get -base64 -detailed", f"{name}/db/naïve key?").split()[-1] == "AP8K"
    assert kv(f"get -keys {name}/").split() == [f"{name}/db/", f"{name}/port"]
    assert "Permission denied" in kv(f"put other-{name} 1", succeeds=False)

    details = dict(re.findall(r"(\w+) +(\S+)", kv(f"get -detailed {name}/port")))
    assert details["Flags"] == "18446744073709551615"
    as_read = f"-cas -modify-index {details['ModifyIndex']} {name}/port"
    kv(f"put {as_read} 81")
    assert "CAS failed" in kv(f"put {as_read} 82", succeeds=False)
    assert "CAS failed" in kv(f"delete {as_read}", succeeds=False)

    exported = kv(f"export {name}/")
    assert [entry["value"] for entry in json.loads(exported)] == ["AP8K", "ODE="]
    kv(f"delete -recurse {name}/")
    assert kv(f"get -recurse {name}/") == ""
    kv("import -", given=exported.encode())
    assert kv(f"export {name}/") == exported


class Lockers:
    """Each runs a command that writes +LABEL to one file, waits until its input is closed, and writes -LABEL."""

    def __init__(self, token, prefix, folder, stack):
        self.token, self.prefix, self.history, self.stack = token, prefix, folder / "history", stack
        self.history.touch()

    def start(self, label, agent, *options):
        script = f"echo +{label} >>{self.history}; cat; echo -{label} >>{self.history}"
        command = [peer_program("consul"), "lock", "-verbose", "-pass-stdin", "-name", label, *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen([*command, self.prefix, script], env=environment(agent, self.token), **pipes)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        session = until(lambda: [each for each in agent.read(f"session/node/{agent.name}") if each["Name"] == label])
        return process, session[0]["ID"]

    def seen(self):
        return self.history.read_text().split()


@pytest.fixture
def lockers(datacenter, name, tmp_path):
    rules = rule("key_prefix", f"{name}/", "write"), rule("session_prefix", "", "write")
    with contextlib.ExitStack() as stack:
        yield Lockers(datacenter.token(*rules, rule("agent_prefix", "", "read")), name, tmp_path, stack)


def finish(process):
    said, _ = process.communicate(timeout=60)
    assert process.returncode == 0, said


def test_consul_lock_runs_one_command_at_a_time_and_ends_one_that_loses_the_lock(datacenter, lockers):
    here, there = datacenter.agent(), datacenter.agent()
    first, _ = lockers.start("a", here)
    until(lambda: lockers.seen() == ["+a"], "the first command")
    second, session = lockers.start("b", there)
    impatient, _ = lockers.start("c", there, "-timeout", "1s")
    assert impatient.wait(60) == 1
    assert b"Shutdown triggered or timeout during lock acquisition" in impatient.stdout.read()
    assert lockers.seen() == ["+a"]

    finish(first)
    until(lambda: lockers.seen() == ["+a", "-a", "+b"], "the second command")
    here.call("PUT", f"session/destroy/{session}").raise_for_status()
    assert any(b"Lock lost, killing child" in line for line in second.stdout)


def test_consul_lock_as_a_semaphore(datacenter, lockers, name):
    agent = datacenter.agent()
    processes = []
    for label in "ab":
        processes.append(lockers.start(label, agent, "-n", "2")[0])
        until(lambda: len(lockers.seen()) == len(processes), f"command {label}")
    third, session = lockers.start("c", agent, "-n", "2")
    until(lambda: agent.call("GET", f"kv/{name}/{session}").is_success, "the third to contend")

    finish(processes[0])
    until(lambda: len(lockers.seen()) == 4, "the third command")
    finish(processes[1])
    finish(third)
    assert lockers.seen() == ["+a", "+b", "-a", "+c", "-b", "-c"]


def test_a_write_may_have_two_content_types_as_terraforms_do(datacenter, name):
    agent, types = (
        datacenter.agent(),
        [("Content-Type", "application/octet-stream"), ("Content-Type", "application/json")],
    )
    for caller in (agent, datacenter.server):
        headers, key = [*types, ("X-Consul-Token", caller.admin_secret)], f"kv/{name}/{caller.port}"
        caller.http.put(f"/v1/{key}", headers=headers, content="1").raise_for_status()
        caller.http.put("/v1/acl/token", headers=headers, content="{}").raise_for_status()
        assert caller.read(f"{key}?raw") == 1
