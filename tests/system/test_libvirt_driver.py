"""The agent against a real libvirtd and real, emulated guests."""

import io
import json
import os
import signal
import subprocess
from uuid import uuid4
from xml.etree.ElementTree import fromstring

import pytest

from tests.support.libvirt import Libvirtd
from tests.support.order_desk import OrderDesk
from tests.support.waiting import until
from trimtab_agent.hypervisor import builds, firmware, reports, wishes
from trimtab_agent.hypervisor.choice import choose
from trimtab_agent.hypervisor.driver import Mark
from trimtab_agent.hypervisor.host import Host
from trimtab_agent.hypervisor.pool import GuestFiles, Pool
from trimtab_agent.hypervisor.qemu.domain_xml import NAMESPACE, domain_xml
from trimtab_agent.shared.canary import MARKER, boot_sector
from trimtab_agent.shared.guests import BUILD, CANARY, DELETE, DISCARD, REBOOT, START, STOP

pytestmark = pytest.mark.xdist_group("libvirt-driver")  # so that only one worker starts libvirtd
OBEY_POWER_BUTTON = bytes.fromhex(
    "ba0206 b80001 ef"  # enable the button's event
    "ba0006 ed f6c401 74fa"  # wait for it
    "ba0406 b80020 ef f4"  # power off
)


def polite_system():
    sector = bytearray(boot_sector())
    sector[0x14:0x17] = bytes.fromhex("e9e900")  # jump to 0x100 in place of halting
    sector[0x100 : 0x100 + len(OBEY_POWER_BUTTON)] = OBEY_POWER_BUTTON
    return bytes(sector)


@pytest.fixture(scope="module")
def libvirtd():
    with Libvirtd() as daemon:
        yield daemon


@pytest.fixture
def desk(libvirtd, tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(builds, "RETRY_SECONDS", 0.1)
    with OrderDesk(tmp_path) as desk:
        desk.start_agent(libvirtd.uri)
        yield desk
    with libvirtd.connect() as connection:
        for domain in connection.listAllDomains():
            if domain.isActive():
                domain.destroy()
            domain.undefine()


def domains(libvirtd):
    with libvirtd.connect() as connection:
        return {each.UUIDString(): (each.isActive(), each.autostart()) for each in connection.listAllDomains()}


def boots(desk, guest):
    return (desk.files(guest) / "serial.log").read_text().count(MARKER)


def test_a_guest_runs_only_after_start_and_obeys_each_wish(desk, libvirtd):
    guest = desk.succeed(BUILD, spec=desk.spec(polite_system(), name='a<b>&"c'))
    desk.succeed(CANARY, spec=desk.spec(disk_gb=0))  # time enough for a boot

    listed = desk.guest(guest)
    assert (listed.name, listed.power, listed.ours, listed.has_run) == ('a<b>&"c', "paused", True, False)
    assert (listed.vcpus, listed.memory_mb, listed.disk_gb, desk.latest().driver) == (1, 32, 1, "qemu")
    assert (boots(desk, guest), domains(libvirtd)) == (0, {str(guest): (1, 0)})

    desk.succeed(START, guest)
    until(lambda: MARKER in desk.consoles[guest])
    assert (desk.guest(guest).power, desk.guest(guest).has_run) == ("running", True)
    assert domains(libvirtd) == {str(guest): (1, 1)}

    for count, force in enumerate((False, True), start=2):
        desk.succeed(REBOOT, guest, force=force)
        until(lambda count=count: boots(desk, guest) == count)

    desk.succeed(STOP, guest)
    assert (desk.guest(guest).why_off, domains(libvirtd)) == ("shutdown", {str(guest): (0, 0)})

    desk.succeed(DELETE, guest)
    assert (domains(libvirtd), list(desk.files(guest).parent.iterdir())) == ({}, [])


def test_a_guest_with_nothing_to_boot_is_reported_and_its_start_ends_only_once_the_bios_has_tried(desk):
    gives_up = bytes.fromhex("cd18").ljust(510, b"\0") + b"\x55\xaa"
    sound = desk.running_guest(desk.spec(boot_sector(f"No bootable device.\n{MARKER}")))
    blank, guest = (desk.running_guest(desk.spec(content)) for content in (bytes(512), gives_up))
    until(lambda: desk.guest(blank).boot_failure == desk.guest(guest).boot_failure == "no-boot-device")
    assert (desk.guest(guest).power, desk.guest(sound).boot_failure) == ("running", "")
    until(lambda: "Boot failed: not a bootable disk" in desk.consoles[blank])
    assert desk.consoles[blank].startswith("SeaBIOS")

    desk.succeed(STOP, guest, force=True)
    assert desk.guest(guest).boot_failure == ""
    for count, wish in enumerate((START, REBOOT), start=2):
        desk.succeed(wish, guest, force=True)
        assert (desk.files(guest) / "serial.log").read_text().count("Booting from Hard Disk") == count
        until(lambda: desk.guest(guest).boot_failure)


def test_a_guest_whose_bios_is_silent_starts_without_waiting_for_it(desk, libvirtd, monkeypatch):
    """Release 1 made them so."""
    monkeypatch.setattr(firmware, "PATIENCE_SECONDS", 3600)
    guest = desk.succeed(STOP, desk.succeed(BUILD, spec=desk.spec(bytes(512))), force=True)
    with libvirtd.connect() as connection:
        described = connection.lookupByUUIDString(str(guest)).XMLDesc()
        connection.defineXML(described.replace("<bios useserial='yes'/>", ""))

    desk.succeed(START, guest)
    desk.succeed(REBOOT, guest, force=True)

    assert (desk.guest(guest).power, (desk.files(guest) / "serial.log").read_text()) == ("running", "")


def test_with_selinux_the_serial_log_lies_outside_the_pool_and_goes_with_its_guest(libvirtd, tmp_path, monkeypatch):
    """No test host has SELinux, so libvirt's word on that is stood in for."""
    from trimtab_agent.hypervisor.qemu import driver, inspection

    with libvirtd.connect() as connection:
        capabilities = connection.getCapabilities()
    assert not inspection.uses_selinux(capabilities)
    enforcing = capabilities.replace("<model>none</model>", "<model>selinux</model>")
    monkeypatch.setattr(driver, "uses_selinux", lambda _: inspection.uses_selinux(enforcing))
    logs = tmp_path / "logs"
    with OrderDesk(tmp_path) as desk:
        pool = Pool(desk.pool)
        chosen = driver.LibvirtDriver(libvirtd.uri, pool, logs), pool
        monkeypatch.setattr("tests.support.order_desk.choose", lambda *_: chosen)
        desk.start_agent()
        guest = desk.running_guest()
        until(lambda: MARKER in desk.consoles[guest])
        with libvirtd.connect() as connection:
            source = fromstring(connection.lookupByUUIDString(str(guest)).XMLDesc()).find("devices/serial/source")
        assert source.get("path") == str(logs / str(guest) / "serial.log")

        desk.succeed(DELETE, guest)
    assert list(logs.iterdir()) == []


def test_the_driver_measures_what_a_guests_disk_holds_of_the_pool(desk, libvirtd):
    guest = desk.succeed(BUILD, spec=desk.spec())
    driver, _ = choose(libvirtd.uri, desk.pool, None)
    before = driver.written_bytes(driver.find(guest))

    with (desk.files(guest) / "disk.qcow2").open("ab") as disk:
        disk.write(os.urandom(2**22))
        os.fsync(disk.fileno())

    assert 0 < before < 2**20 < 2**22 <= driver.written_bytes(driver.find(guest))


def test_a_guest_that_was_made_in_another_pool_is_removed_with_its_disk(desk, libvirtd, tmp_path):
    guest = desk.running_guest()
    desk.stop_agent()

    Host(desk.identity, *choose(libvirtd.uri, tmp_path / "new-pool", None), 0).remove(guest)

    assert (domains(libvirtd), desk.files(guest).exists()) == ({}, False)


def test_the_seed_and_the_disk_hold_what_was_asked_for(desk, tmp_path):
    import pycdlib

    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", tmp_path / "base", "1M"], check=True)
    keys, user_data = ('ssh-ed25519 AAAA a: "b" \u2028\U0001f600',), "#cloud-config\r\nmotd: é\n\n"
    spec = desk.spec((tmp_path / "base").read_bytes(), "qcow2", ssh_keys=keys, user_data=user_data, disk_gb=2)
    files = desk.files(desk.succeed(BUILD, spec=spec))

    iso, read = pycdlib.PyCdlib(), {"meta-data": io.BytesIO(), "user-data": io.BytesIO()}
    iso.open(str(files / "seed.iso"))
    for name, content in read.items():
        iso.get_file_from_iso_fp(content, rr_path=f"/{name}")
    assert iso.pvd.volume_identifier.strip() == b"cidata"
    iso.close()
    assert read["user-data"].getvalue() == user_data.encode()
    meta_data = json.loads(read["meta-data"].getvalue())
    assert meta_data == {"instance-id": "i-1", "local-hostname": "web", "public-keys": list(keys)}
    disk = json.loads(subprocess.check_output(["qemu-img", "info", "-U", "--output=json", files / "disk.qcow2"]))
    assert (disk["virtual-size"], disk["backing-filename-format"]) == (2 * 2**30, "qcow2")
    assert {path.stat().st_mode & 0o777 for path in files.iterdir()} == {0o600}


def test_a_guest_outlives_libvirtd_the_agent_and_the_host_and_its_crash_is_reported(desk, libvirtd, monkeypatch):
    monkeypatch.setattr(wishes, "STOP_GRACE_SECONDS", 0.3)
    guest, unstarted = desk.running_guest(), desk.succeed(BUILD, spec=desk.spec())
    until(lambda: boots(desk, guest))
    pids = libvirtd.qemu_pids(guest)

    libvirtd.stop()
    until(lambda: "cannot be reached" in desk.latest().problem)
    assert "cannot be reached" in desk.result(desk.order(BUILD, spec=desk.spec())).error
    desk.order(START, guest)
    libvirtd.start()
    assert desk.result(guest).error == ""
    until(lambda: desk.guest(guest))
    desk.stop_agent()
    assert libvirtd.qemu_pids(guest) == pids

    libvirtd.reboot_host()
    until(lambda: boots(desk, guest) == 2)
    assert libvirtd.qemu_pids(unstarted) == []

    desk.withdraw(unstarted)
    desk.orders = {}
    desk.start_agent(libvirtd.uri)
    os.kill(*libvirtd.qemu_pids(guest), signal.SIGKILL)
    until(lambda: desk.guest(guest).why_off == "crashed")

    desk.succeed(START, guest)
    desk.succeed(STOP, guest)  # this one ignores the power button
    assert (desk.guest(guest).power, desk.guest(guest).why_off) == ("off", "destroyed")


def test_guests_that_others_made_are_listed_and_never_touched(desk, libvirtd, tmp_path):
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", tmp_path / "theirs", "3G"], check=True)
    by_hand, by_neighbour = uuid4(), uuid4()
    neighbours_mark = f'<t:guest xmlns:t="{NAMESPACE}" host="hv2" name="x" disk_gb="3" step="1"/>'
    with libvirtd.connect() as connection:
        for guest, mark in ((by_hand, ""), (by_neighbour, neighbours_mark)):
            connection.defineXML(f"""
                <domain type="qemu"><name>{guest}</name><uuid>{guest}</uuid><metadata>{mark}</metadata>
                  <memory unit="MiB">48</memory><vcpu>2</vcpu><os><type arch="x86_64">hvm</type></os>
                  <devices><disk type="file"><driver name="qemu" type="qcow2"/>
                    <source file="{tmp_path}/theirs"/><target dev="vda"/></disk></devices>
                </domain>""")
        connection.lookupByUUIDString(str(by_hand)).create()
    before = domains(libvirtd)

    for guest in (by_hand, by_neighbour):
        for wish in (BUILD, CANARY, START, STOP, REBOOT, DISCARD, DELETE):
            assert "left alone" in desk.result(desk.order(wish, guest, spec=desk.spec(), force=True)).error
        listed = until(lambda guest=guest: desk.guest(guest).disk_gb and desk.guest(guest), "the size of its disk")
        assert (listed.ours, listed.vcpus, listed.memory_mb, listed.disk_gb) == (False, 2, 48, 3)
    assert domains(libvirtd) == before


def test_a_failed_build_says_why_and_leaves_nothing(desk, libvirtd, tmp_path):
    create = ["qemu-img", "create", "-q", "-f", "qcow2"]
    subprocess.run([*create, tmp_path / "large", "2G"], check=True)
    subprocess.run([*create, "-F", "qcow2", "-b", tmp_path / "large", tmp_path / "layered", "1M"], check=True)
    causes = {
        "not in qcow2 format": desk.spec(b"junk" * 200, "qcow2"),
        "needs a disk of 2 GB": desk.spec((tmp_path / "large").read_bytes(), "qcow2"),
        "points at another file": desk.spec((tmp_path / "layered").read_bytes(), "qcow2"),
        "libvirt could not start the guest": desk.spec(network="absent", user_data="hunter2"),
    }

    for cause, spec in causes.items():
        error = desk.result(desk.order(BUILD, spec=spec)).error
        assert cause in error
        assert "hunter2" not in error
    assert (domains(libvirtd), libvirtd.qemu_pids(), list((desk.pool / "guests").iterdir())) == ({}, [], [])


@pytest.mark.parametrize("choice", [{}, {"network": "it's <mine>"}, {"bridge": "br0"}])
def test_libvirt_accepts_each_choice_of_network(desk, libvirtd, tmp_path, choice):
    xml = domain_xml("qemu", uuid4(), desk.spec(**choice), GuestFiles(tmp_path), Mark("hv1", "web", 1, 1))

    with libvirtd.connect() as connection:
        interfaces = fromstring(connection.defineXML(xml).XMLDesc()).findall("devices/interface")
    assert {each.get("type"): each.find("source").get(each.get("type")) for each in interfaces} == choice


def test_a_hung_libvirtd_is_reported_and_stalls_neither_heartbeats_nor_the_exit(desk, libvirtd, monkeypatch):
    monkeypatch.setattr(reports, "HUNG_SECONDS", 0.3)
    with OrderDesk(desk.folder / "other") as other:
        agent = other.agent_process("--libvirt", libvirtd.uri, "--allow-plain-http")
        assert other.latest().problem == ""
        libvirtd.send(signal.SIGSTOP)
        try:
            other.order(BUILD, spec=other.spec())
            until(lambda: "has not answered" in desk.latest().problem)
            beats = other.calls["heartbeat"]
            until(lambda: other.calls["heartbeat"] > beats + 1)
            agent.send(signal.SIGTERM)
            assert agent.wait() == 0
        finally:
            libvirtd.send(signal.SIGCONT)
    assert "Traceback" not in agent.output()
    until(lambda: not desk.latest().problem)
