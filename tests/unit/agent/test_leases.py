"""Reading leases, against libvirt's own test driver."""

from uuid import uuid4

import pytest

from trimtab_agent.hypervisor.driver import Domain
from trimtab_agent.shared.guests import RUNNING, Leases

libvirt = pytest.importorskip("libvirt", reason="libvirt is missing: install libvirt-dev, then Trimtab's libvirt extra")
MAC = "52:54:00:00:00:01"
IP = '<ip address="10.0.0.1" prefix="24">{}</ip>'
WITH_DHCP = IP.format('<dhcp><range start="10.0.0.2" end="10.0.0.99"/></dhcp>')


@pytest.fixture
def read(monkeypatch):
    from trimtab_agent.hypervisor.qemu.connection import Connection
    from trimtab_agent.hypervisor.qemu.leases import read_leases

    def read(settings, leases=(), active=True):
        name, connection = f"net-{uuid4()}", Connection("test:///default")
        monkeypatch.setattr(libvirt.virNetwork, "DHCPLeases", lambda _: list(leases))  # that driver gives none
        if settings is not None:
            with connection.to("define a network") as libvirtd:
                network = libvirtd.networkDefineXML(f"<network><name>{name}</name>{settings}</network>")
                if active:
                    network.create()
        guest = Domain(uuid4(), "vm", RUNNING, 1, 32, 1, network=name, mac=MAC)
        return read_leases(connection, [guest])[guest.id]

    return read


def lease(address, expires, mac=MAC):
    return {"mac": mac, "type": int(":" in address), "ipaddr": address, "expirytime": expires}


def test_a_guest_has_its_own_newest_lease_of_each_ip_version(read):
    left_behind = [lease(f"10.0.0.{number}", number) for number in range(10, 60)]
    leases = [lease("2001:db8::5", 5), lease("10.0.0.5", 100), *left_behind, lease("10.0.0.6", 200, "52:54:00:0:0:2")]
    assert read(f'<forward mode="route"/>{WITH_DHCP}', leases) == Leases(("10.0.0.5", "2001:db8::5"))


@pytest.mark.parametrize("forward", ["", "<forward/>", '<forward mode="nat"/>'])
def test_an_isolated_or_nat_network_is_private_to_its_host(read, forward):
    assert read(forward + WITH_DHCP) == Leases(host_only=True)


def test_a_network_with_no_leases_to_read_says_why(read):
    assert "no DHCP server" in read(IP.format("")).problem
    assert "not active" in read(WITH_DHCP, active=False).problem
    assert "Network not found" in read(None).problem
