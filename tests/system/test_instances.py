"""Real guests through the API: a real server, real agents, libvirtd and QEMU."""

import os
import signal
import subprocess

import pytest

from tests.support.compute import MARKER, add_hypervisor, launch, reach, serial_log, state_of, upload
from tests.support.fleet import TRIMTAB
from tests.support.libvirt import Libvirtd
from tests.support.network import Wire
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("instances")  # so that only one worker starts libvirtd


@pytest.fixture(scope="module")
def daemon():
    with Libvirtd() as daemon:
        yield daemon


@pytest.fixture
def libvirtd(daemon):
    """Name it before `own_server`, so that the agents have ended, and make no more guests, when it clears up."""
    yield daemon
    with daemon.connect() as connection:
        for domain in connection.listAllDomains():
            if domain.isActive():
                domain.destroy()
            domain.undefine()


STATE_ONLY = 1  # libvirt's VIR_DOMAIN_STATS_STATE


def domains(libvirtd):
    """Each one's state: 1 is running, 3 paused and 5 off."""
    with libvirtd.connect() as connection:  # in one call, since a canary can go at any moment
        return {domain.UUIDString(): stats["state.state"] for domain, stats in connection.getAllDomainStats(STATE_ONLY)}


def disks(agent):
    return list(agent.data.glob("pool/guests/*"))


def test_a_guest_boots_to_its_marker_and_outlives_agent_libvirtd_server_and_a_reboot(libvirtd, own_server):
    server = own_server().start()
    agent = add_hypervisor(server, libvirtd.uri)
    instance = launch(server, upload(server))
    assert reach(server, instance, "running")["host"] == agent.name
    until(lambda: MARKER in serial_log(server, instance), "the marker")
    qemu = libvirtd.qemu_pids()

    agent.process.kill()
    server.web.kill()
    libvirtd.restart()
    server.start_web()
    agent.start()
    server.api("POST", f"{instance}reboot/", {"force": True})
    until(lambda: serial_log(server, instance).count(MARKER) == 2, "a second boot")
    assert libvirtd.qemu_pids() == qemu

    agent.process.kill()
    libvirtd.reboot_host()
    until(lambda: list(domains(libvirtd).values()) == [1], "libvirt to start it again")
    agent.start()

    os.kill(*libvirtd.qemu_pids(), signal.SIGKILL)
    lost = server.finding("instance.lost")
    assert "It crashed" in lost["cause"]
    server.press(lost, "Start")
    reach(server, instance, "running")
    server.api("POST", f"{instance}stop/", {"force": True})
    reach(server, instance, "stopped")
    server.api("DELETE", instance)
    until(lambda: not server.rows("instances"), "the deletion")
    assert (domains(libvirtd), disks(agent)) == ({}, [])
    server.wait_until_clear()


def test_a_guest_that_finds_nothing_to_boot_never_reads_running(libvirtd, own_server):
    server = own_server().start()
    add_hypervisor(server, libvirtd.uri)
    gives_up = bytes.fromhex("cd18").ljust(510, b"\0") + b"\x55\xaa"  # boot code that hands back to the BIOS
    instance = launch(server, upload(server, gives_up))

    until(lambda: state_of(server, instance) in ("unbootable", "running", "failed"), "the boot to end")

    assert state_of(server, instance) == "unbootable"
    assert "found nothing to boot" in server.finding("instance.unbootable")["cause"]
    until(lambda: "No bootable device" in serial_log(server, instance), "the BIOS's words")


def test_of_three_hypervisors_one_breaks_requests_succeed_and_it_returns_by_itself(libvirtd, own_server, smtp):
    server = own_server(EMAIL_URL=smtp.url, ALERT_TO="compute@example.org", ALERT_GRACE=0).start()
    server.api("PATCH", "scheduler-settings/", {"probe_step": 1, "probe_interval_max": 2})
    agents = [add_hypervisor(server, libvirtd.uri) for _ in range(3)]
    victim, image = agents[0], upload(server)
    blocker = victim.data / "pool" / "guests"  # a file in a folder's place stops root too
    blocker.write_text("")

    instances = [launch(server, image) for _ in range(3)]
    hosts = [reach(server, each, "running")["host"] for each in instances]
    finding = server.finding("hypervisor.broken")

    assert victim.name not in hosts
    assert (finding["host"], str(blocker) in finding["cause"]) == (victim.name, True)
    assert any("A control canary passed" in row["values"][0] for row in finding["evidence"]["rows"])
    assert [each["state"] for each in server.rows("hypervisors") if each["name"] != victim.name] == ["healthy"] * 2
    assert server.api("GET", f"hypervisors/{victim.name}/")["state"] == "broken"
    mail = until(lambda: smtp.mail_for("compute@example.org"), "the mail")[0]
    assert f"Broken hypervisor: {victim.name}" in mail["Subject"]
    place = [TRIMTAB, "place", image, "--memory-mb", "32", "--host", victim.name]
    client = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret}
    assert f"{victim.name} is broken" in subprocess.run(place, env=client, capture_output=True, text=True).stdout

    blocker.unlink()
    until(lambda: server.api("GET", f"hypervisors/{victim.name}/")["state"] == "healthy", "its readmission")
    server.wait_until_clear()
    until(lambda: len(domains(libvirtd)) == 3, "the canaries to go")


def test_a_hypervisor_that_is_cut_off_in_mid_build_comes_back_and_exactly_one_guest_runs(libvirtd, own_server):
    server = own_server(HEARTBEAT=1).start()
    with Wire(server.port) as wire:
        cut_off = add_hypervisor(server, libvirtd.uri, url=wire.url)
        image = upload(server)
        wire.cut_at(b'"results"')  # the guest is built, and the server never hears of it
        instance = launch(server, image)
        (loser,) = until(lambda: wire.is_cut and domains(libvirtd), "the first build")
        other = add_hypervisor(server, libvirtd.uri)

        assert reach(server, instance, "running")["host"] == other.name
        assert (domains(libvirtd)[loser], len(domains(libvirtd))) == (3, 2)
        assert (disks(cut_off)[0] / "serial.log").read_text() == ""

        wire.mend()
        until(lambda: not disks(cut_off), "its guest to go")
        # What is left there is the winner, which it sees as another's guest on the libvirtd that they share.
        until(lambda: server.api("GET", f"hypervisors/{cut_off.name}/")["memory_mb"]["used"] == 32, "its claim to end")

    assert (list(domains(libvirtd).values()), loser in domains(libvirtd)) == ([1], False)
    assert state_of(server, instance) == "running"
    assert [each["outcome"] for each in server.api("GET", f"{instance}decisions/")["results"]] == ["failed", "built"]


def test_a_second_install_leaves_the_firsts_guest_alone_and_a_retired_host_gets_it_back(libvirtd, own_server, tmp_path):
    first, second = own_server().start(), own_server().start()
    on_this_machine = libvirtd.uri, "--pool", tmp_path / "pool"
    agent = add_hypervisor(first, *on_this_machine, name="hv")
    instance = launch(first, upload(first))
    reach(first, instance, "running")
    qemu, (guest,) = libvirtd.qemu_pids(), domains(libvirtd)
    first.api("POST", "hosts/hv/retire/")
    agent.process.wait()
    reach(first, instance, "lost")

    namesake = add_hypervisor(second, *on_this_machine, name="hv")
    its_own = launch(second, upload(second))
    reach(second, its_own, "running")
    assert second.http.delete(f"/api/v1/hypervisors/hv/strays/{guest}/", headers=second.as_admin).status_code == 409
    assert second.rows("findings") == []
    namesake.process.stop()

    add_hypervisor(first, *on_this_machine, name="renamed")
    assert reach(first, instance, "running")["host"] == "renamed"
    assert libvirtd.qemu_pids(guest) == qemu
    first.api("DELETE", instance)
    until(lambda: not first.rows("instances"), "the deletion")
    first.wait_until_clear()
    assert list(domains(libvirtd)) == [folder.name for folder in tmp_path.glob("pool/guests/*")] != [guest]
    assert len(libvirtd.qemu_pids()) == 1
