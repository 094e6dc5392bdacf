"""A real Linux guest, and a hypervisor for it whose NAT network, bridge and firewall are in a namespace of its own."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import Process, children_of, program
from tests.support.waiting import until

HERE = Path(__file__).parent
DISK = Path(os.environ.get("TRIMTAB_TEST_GUEST", "/opt/trimtab-guest")) / "disk.raw"
_NEEDED = {"libvirtd": "libvirt-daemon", "dnsmasq": "dnsmasq-base", "iptables": "iptables", "sshd": "openssh-server"}
_NETWORK = """<network><name>{name}</name><forward mode="nat"/><bridge stp="off"/><dns enable="no"/>
<ip address="192.0.2.1" prefix="24"><dhcp><range start="192.0.2.10" end="192.0.2.200"/></dhcp></ip></network>"""
_SSH_CONFIG = """
Host {host}
    ProxyCommand /usr/sbin/sshd -i -f /dev/null -h {key} -o AuthorizedKeysFile={key}.pub -o StrictModes=no
Host *
    IdentityFile {key}
    IdentityAgent none
    BatchMode yes
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    KexAlgorithms curve25519-sha256
"""


def disk():
    if not DISK.exists():
        pytest.skip(f"{DISK} is missing: run tests/support/tiny_guest/install")
    return DISK.read_bytes()


class NatHost:
    def __init__(self, folder, process):
        self._folder, self._process, self._key = folder, process, folder / "key"
        self.uri = f"qemu+unix:///system?socket={folder}/libvirt-sock"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._key], check=True)
        self.public_key = (folder / "key.pub").read_text().strip()

    def connect(self):
        import libvirt

        return libvirt.open(self.uri)

    def add_network(self, name):
        with self.connect() as connection:
            connection.networkDefineXML(_NETWORK.format(name=name)).create()

    def leases(self, network):
        with self.connect() as connection:
            return [lease["ipaddr"] for lease in connection.networkLookupByName(network).DHCPLeases()]

    def ssh(self, command, host, remote):
        """Runs an `ssh` command line within the namespace, where the name `host` leads to a real sshd."""
        config = self._folder / "ssh_config"
        config.write_text(_SSH_CONFIG.format(host=host, key=self._key))
        (first,), (ssh, *arguments) = children_of(self._process.pid), shlex.split(command)
        inside = ["nsenter", f"--target={first}", "--net", "--mount", "--pid"]
        line = [*inside, ssh, "-F", config, *arguments, remote]
        return subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90)


@contextlib.contextmanager
def nat_host():
    if os.geteuid() != 0:
        pytest.skip("only root can make libvirt's networks")
    pytest.importorskip("libvirt", reason="libvirt is missing: install libvirt-dev, then Trimtab's libvirt extra")
    for name, package in _NEEDED.items():
        program(name, package, also_in=["/usr/sbin"])
    with tempfile.TemporaryDirectory(prefix="lv", dir="/tmp") as name:  # a socket's path holds about 100 bytes
        folder = Path(name)
        unshare = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
        process = Process([*unshare, HERE / "host.sh", folder], folder / "log", {"PATH": "/usr/sbin:/usr/bin"}).start()
        try:
            until(lambda: (folder / "libvirt-sock").exists() or not process.running, "libvirtd to listen")
            assert process.running, process.output()
            yield NatHost(folder, process)
        finally:
            process.kill()  # and with the namespace go libvirtd, dnsmasq and QEMU
