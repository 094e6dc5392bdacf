"""What a hypervisor tells the server and its operator, and when."""

import dataclasses
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.support.order_desk import OrderDesk
from tests.support.waiting import until
from trimtab_agent.hypervisor import consoles, reports
from trimtab_agent.hypervisor.choice import choose
from trimtab_agent.hypervisor.pool import Pool
from trimtab_agent.hypervisor.simulated import SimulatedDriver
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared.guests import CONSOLE_BYTES, DELETE, Capacity


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(consoles, "LOOK_SECONDS", 0.01)
    with OrderDesk(tmp_path) as desk:
        yield desk


def test_free_space_alone_sends_no_report_but_a_new_session_and_time_do(desk, monkeypatch):
    looks, machine = [], SimulatedDriver.machine

    def wobbling(driver):
        looks.append(None)
        return dataclasses.replace(machine(driver), free_bytes=len(looks) * 2**30)

    monkeypatch.setattr(SimulatedDriver, "machine", wobbling)
    desk.start_agent()
    desk.latest()
    seen = len(looks)
    until(lambda: len(looks) > seen + 5)
    assert len(desk.reports) == 1

    monkeypatch.setattr(reports, "REPEAT_SECONDS", 0.01)
    desk.link.welcome = replace(desk.link.welcome)
    until(lambda: len(desk.reports) >= 3)
    assert [report.seq for report in desk.reports[:3]] == [1, 2, 3]


def test_a_result_is_sent_until_it_is_taken_and_kept_while_its_order_stands(desk):
    desk.failures["hypervisor"] = "busy"
    guest = desk.order(DELETE)
    desk.start_agent()
    until(lambda: desk.calls["hypervisor"] > 1)
    desk.failures.clear()
    desk.result(guest)

    other = desk.succeed(DELETE)
    assert {each.guest for each in desk.latest().results} == {guest, other}
    desk.withdraw(guest)
    until(lambda: [each.guest for each in desk.latest().results] == [other])


def test_an_older_server_is_named_and_the_link_stays_up(desk, caplog):
    desk.failures["hypervisor"] = "no-such-call"
    desk.start_agent()

    until(lambda: desk.hypervisor and "too old" in desk.hypervisor.status().refusal)
    assert "Not connected" not in caplog.text


def test_the_end_of_a_serial_log_is_sent_as_storable_text(desk):
    desk.start_agent()
    guest = desk.running_guest()
    until(lambda: "simulated" in desk.consoles[guest])

    with (desk.files(guest) / "serial.log").open("ab") as log:
        log.write(b"x" * CONSOLE_BYTES + b"\0\xfflogin:")

    until(lambda: desk.consoles[guest].endswith("login:"))
    assert desk.consoles[guest] == "x" * (CONSOLE_BYTES - 8) + "\ufffdlogin:"


def test_a_console_that_keeps_chattering_is_sent_less_often_until_it_has_been_quiet():
    console = consoles.Pace()
    for _ in range(20):
        now = console.due
        console.rest(now)
    assert console.due - now == pytest.approx(consoles.LONGEST_PAUSE)

    console.rest(1000)
    assert console.due == 1000 + consoles.SHORTEST_PAUSE


def test_the_command_reports_its_capacity_and_status_shows_guests_and_refusal(desk):
    desk.refusal = "Its join token allows no hypervisor."
    uri = "simulated://?vcpus=4&memory_mb=4096&disk_gb=50"
    agent = desk.agent_process("--libvirt", uri, "--reserved-memory", "96", "--allow-plain-http")
    first = desk.latest()
    assert (first.driver, first.networks, first.pool) == ("simulated", ("default",), str(desk.pool))
    assert first.capacity == Capacity(4, 4000, 50, 50)
    guest = desk.running_guest()
    desk.stop_agent()

    command = [sys.executable, "-m", "trimtab_agent", "status", "--data", desk.data]
    shown = subprocess.run(command, capture_output=True, text=True, check=False).stdout

    assert f"{guest}  web   running  this agent" in shown
    assert (shown.count(desk.refusal), agent.output().count(desk.refusal)) == (1, 1)


@pytest.mark.parametrize(
    ("flags", "cure"),
    [(["simulated://"], "--allow-plain-http"), (["simulated://?cpus=2", "--allow-plain-http"], "It takes vcpus")],
)
def test_a_mistake_in_the_flags_is_one_line_and_spends_no_join_token(desk, flags, cure):
    agent = desk.agent_process("--libvirt", *flags)

    assert (agent.wait(), agent.output().count("\n"), desk.calls["enrol"]) == (78, 1, 0)
    assert cure in agent.output()


@pytest.mark.parametrize("uri", ["", "xen:///", "qemu+ssh://far/system", "simulated://?vcpus=0", "simulated://?fails"])
def test_a_uri_that_cannot_work_is_refused(tmp_path, uri):
    with pytest.raises(CannotRun, match="simulated://"):
        choose(uri, None, DataFolder(tmp_path))


@pytest.mark.parametrize(
    ("absent", "cure"), [("libvirt", "needs libvirt-python"), ("pycdlib", "needs pycdlib"), ("", "qemu-utils")]
)
def test_what_is_not_installed_is_named(tmp_path, monkeypatch, absent, cure):
    for module in ("libvirt", "pycdlib"):
        monkeypatch.setitem(sys.modules, module, None if module == absent else sys)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(CannotRun, match=cure):
        choose("qemu:///session", None, DataFolder(tmp_path))
    assert choose("simulated://", None, DataFolder(tmp_path))[1].path == tmp_path / "pool"


def test_two_agents_cannot_share_a_pool(tmp_path):
    Pool(tmp_path).own()

    with pytest.raises(CannotRun, match="its own --pool"):
        Pool(tmp_path).own()
