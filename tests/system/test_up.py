"""`trimtab up`, as `scripts/start` runs it."""

import os
import signal
import socket
import stat
from pathlib import Path

import pytest

from tests.support.fleet import client
from tests.support.programs import children_of, command_line, free_port, is_listening
from tests.support.waiting import until


@pytest.fixture
def up():
    started = []

    def start(server, *arguments):
        process = server.process("up", "--bind", f"127.0.0.1:{server.port}", *arguments)
        started.append(process)
        return process.start()

    yield start
    for process in started:
        process.stop()


def wait_for_banner(process, count=1):
    until(lambda: process.output().count("Trimtab is up") == count or not process.running, "the banner", seconds=120)
    assert process.running, process.output()


def children(process):
    commands = {pid: command_line(pid) for pid in children_of(process.pid)}
    # Between fork and exec a child still has its parent's command line.
    return {command[3]: pid for pid, command in commands.items() if command[1:2] == ["-m"]}


def test_one_command_brings_all_up_restarts_a_dead_child_and_stops_on_ctrl_c(own_server, up):
    server, agent_port, dns_port = own_server(), free_port(), free_port()
    process = up(
        server, "--agent-http", f"127.0.0.1:{agent_port}", "--agent-dns", f"127.0.0.1:{dns_port}", "--workers", 2
    )
    wait_for_banner(process)

    assert f"Console  {server.url}" in process.output()
    assert is_listening(dns_port)
    assert len(server.admin_password) >= 20
    for secret in ("admin.token", "secret.key"):
        assert stat.S_IMODE((server.data / secret).stat().st_mode) == 0o600
    assert server.is_healthy("/healthz/full")
    headers = {"X-Consul-Token": server.admin_secret}
    client(f"http://127.0.0.1:{agent_port}").put("/v1/agent/service/register", json={"Name": "web"}, headers=headers)
    assert server.passing("web") == ["web"]
    assert up(server).wait() == 1
    assert "already running" in process.output()

    before = children(process)
    assert set(before) == {"web", "worker", "beat", "run"}
    assert len(children_of(before["web"])) == 2
    for pid in before.values():
        os.kill(pid, signal.SIGKILL)
    until(
        lambda: children(process).keys() == before.keys() and not set(children(process).values()) & set(before.values())
    )
    until(lambda: server.is_healthy() and is_listening(agent_port))

    pids = children(process).values()
    process.send(signal.SIGINT)
    assert process.wait() == 0
    assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()]

    again = up(server, "--agent-http", f"127.0.0.1:{agent_port}", "--agent-dns", "off")
    wait_for_banner(again, count=2)
    assert again.output().count("shown only now") == 1
    assert (server.passing("web"), len(server.rows("hosts")), server.findings()) == (["web"], 1, [])


def test_a_taken_port_or_a_bad_setting_gets_one_clear_line(own_server, up):
    server = own_server()
    with socket.create_server(("127.0.0.1", server.port)):
        process = up(server)
        assert process.wait() == 1
    expected = (
        f"trimtab: Cannot listen on 127.0.0.1:{server.port}: Address already in use. Choose another with --bind.\n"
    )
    assert process.output() == expected

    process = up(own_server(ALERT_GRACE="1m"))
    assert process.wait() == 1
    assert process.output() == "trimtab: TRIMTAB_ALERT_GRACE must be a number of seconds from 0 to 86400.\n"

    process = up(own_server(DATABASE_URL=f"postgresql://trimtab:hunter2@127.0.0.1:{free_port()}/trimtab"))
    assert process.wait() == 1
    assert process.output().startswith("trimtab: Cannot use the database: ")
    assert "hunter2" not in process.output()


def test_the_demo_shows_real_faults_and_touches_no_other_data(own_server, up):
    server = own_server()
    server.data.mkdir(parents=True)
    (server.data / "precious").write_text("")
    assert up(server, "--demo").wait() == 1
    (server.data / "precious").unlink()

    wait_for_banner(up(server, "--demo"))

    assert server.finding("service.zombie")["host"] == "web-2"
    assert server.finding("service.unauthorized")["subject"] == "billing"
    assert server.finding("agent.silent")["host"] == "cache-1"
    assert (server.finding("run.drift")["host"], server.finding("rollout.halted")["subject"]) == ("web-1", "staging")
    assert server.finding("resource.drifted", host="web-2")["subject"].endswith("/web.conf")
    assert server.finding("hypervisor.broken")["host"] == "hv-2"
    assert "hv-3 (simulated)" in server.finding("hypervisor.degraded")["cause"]
    assert [(row["state"], row["simulated"]) for row in server.rows("instances")] == [("running", True)] * 3
    assert (server.data / "trimtab.sqlite3").exists()
    until(lambda: len(server.passing("web")) == 3)
