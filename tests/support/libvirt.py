"""A real libvirtd of the test's own, with no systemd and no KVM."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import command_line, program
from tests.support.waiting import until

QEMU_CONF = 'stdio_handler = "file"\nsecurity_driver = "none"\nmax_core = 0\n'
# In namespaces of its own, the daemon is not root, so it keeps to its folder, and /dev/kvm is a file that it cannot
# open. Outside them it is still the test's user, so QEMU can use the files that an agent makes.
AS_A_USER_WITHOUT_KVM = """
[ ! -e /dev/kvm ] || mount --bind "$HOME/no-kvm" /dev/kvm || exit
exec unshare --user --map-user=65534 --map-group=65534 "$@"
"""
# libvirt waits until a QEMU that it has ended is reaped, and a container's first process does that late or never.
REAPER = """
import contextlib, ctypes, os, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
print(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)]), flush=True)
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
"""


class Libvirtd:
    """Use it as a context manager, or call start() and close()."""

    def __init__(self):
        daemon = program("libvirtd", "libvirt-daemon and libvirt-daemon-driver-qemu", also_in=["/usr/sbin"])
        program("qemu-system-x86_64", "qemu-system-x86")
        program("qemu-img", "qemu-utils")
        for module in ("libvirt", "pycdlib"):
            pytest.importorskip(
                module, reason=f"{module} is missing: install libvirt-dev, then Trimtab's libvirt extra"
            )
        self._command = [sys.executable, "-I", "-c", REAPER, *_confinement(), daemon]
        self.folder = Path(tempfile.mkdtemp(prefix="lv", dir="/tmp"))  # a socket's path holds about 100 bytes
        self._socket = self.folder / "run/libvirt/libvirt-sock"
        self.uri = f"qemu+unix:///session?socket={self._socket}"
        (self.folder / "no-kvm").touch(0)
        (self.folder / "etc/libvirt").mkdir(parents=True)
        (self.folder / "etc/libvirt/qemu.conf").write_text(QEMU_CONF)
        places = {"HOME": "", "XDG_RUNTIME_DIR": "run", "XDG_CONFIG_HOME": "etc", "XDG_CACHE_HOME": "cache"}
        self._env = os.environ | {name: str(self.folder / place) for name, place in places.items()}
        self.log = self.folder / "libvirtd.log"
        self._reapers, self._pid = [], None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def start(self):
        (self.folder / "run").mkdir(mode=0o700, exist_ok=True)
        with self.log.open("ab") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
            self._reapers.append(subprocess.Popen(self._command, env=self._env, **pipes))
        with self._reapers[-1].stdout as output:
            self._pid = int(output.readline())
        until(lambda: self._is_listening() or not self.running, "libvirtd to listen")
        assert self.running, self.log.read_text()
        with self.connect() as connection:
            connection.getCapabilities()  # the first call probes QEMU, which takes seconds
        return self

    @property
    def running(self):
        return self._pid is not None and Path(f"/proc/{self._pid}").exists()

    def send(self, number):
        os.kill(self._pid, number)

    def stop(self, number=signal.SIGTERM):
        """Its guests keep running."""
        if self.running:
            self.send(signal.SIGCONT)
            self.send(number)
            until(lambda: not self.running, "libvirtd to end")
        self._pid = None

    def restart(self):
        self.stop()
        self.start()

    def reboot_host(self):
        self._cut_power()
        shutil.rmtree(self.folder / "run")
        self.start()

    def close(self):
        self._cut_power()
        shutil.rmtree(self.folder)

    def connect(self):
        """A libvirt connection, which is also a context manager."""
        import libvirt

        return libvirt.open(self.uri)

    def qemu_pids(self, guest=""):
        """Those of this daemon, whose folder is in their arguments; with a UUID, that guest's alone."""
        lines = {int(path.name): " ".join(command_line(path.name)) for path in Path("/proc").glob("[0-9]*")}
        return [
            pid
            for pid, line in lines.items()
            if "qemu-system" in line.partition(" ")[0] and f"{self.folder}/" in line and str(guest) in line
        ]

    def _cut_power(self):
        self.stop(signal.SIGKILL)
        until(self._end_guests, "QEMU to end")

    def _end_guests(self):
        for pid in self.qemu_pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return all(reaper.poll() is not None for reaper in self._reapers)

    def _is_listening(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0


def _confinement():
    if os.geteuid() != 0 and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return []
    unshare = [program("unshare", "util-linux"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are off: turn them on, or run the tests as a user who cannot open /dev/kvm")
    return [*unshare, "sh", "-c", AS_A_USER_WITHOUT_KVM, "sh"]
