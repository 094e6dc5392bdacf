"""An overlay of this machine, which is there at once, and User-mode Linux on top of that for real systemd."""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import relay
from tests.support.fleet import unique
from tests.support.programs import program

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[2]
PATH = "/usr/sbin:/usr/bin"
GATEWAY, ADDRESS = "192.0.2.1", "192.0.2.2"  # in the overlay's own network namespace
SECONDS_TO_BOOT, SECONDS_TO_ANSWER = 90, 300
_UNIT = """[Unit]
Wants=systemd-journald.service dbus.service
After=systemd-journald.service dbus.service
[Service]
User=root
ExecStartPre=/bin/sh -ec 'ip link set lo up; ip address add {address}/24 dev vec0; ip link set vec0 up'
ExecStart={python} -P {guest} {gateway} {port}
StandardError=tty
"""


class Host:
    def __init__(self, connection, log):
        connection.settimeout(SECONDS_TO_ANSWER)
        self._stream, self._log = connection.makefile("rw"), log

    def _ask(self, verb, argument):
        print(json.dumps([verb, argument]), file=self._stream, flush=True)
        answer = self._stream.readline()
        assert answer, f"The throwaway host has ended.\n{self._log.read_text(errors='replace')}"
        return json.loads(answer)

    def run(self, script):
        """As root, in bash. Returns what it printed."""
        status, output = self._ask("shell", script)
        assert status == 0, f"{script}\nexited with {status}: {output}"
        return output.strip()

    def succeeds(self, script):
        return self._ask("shell", script)[0] == 0

    def write(self, files):
        self._ask("write", files)

    def agent(self, *arguments):
        """The exit status and output of `trimtab-agent`."""
        return self._ask("agent", arguments)

    def site(self):
        return Site(self)


class Site:
    """A manifest on the host, with records of its own."""

    def __init__(self, host):
        self.host, self.folder = host, f"/var/lib/{unique('site')}"
        self.events, self.warnings = [], []

    def start(self, *resources, noop=False):
        manifest = f"{self.folder}/site.yaml"
        self.host.write({manifest: json.dumps({"resources": resources}, indent=1)})
        options = ["--json", "--data", f"{self.folder}/data", *(["--noop"] if noop else [])]
        return self.host.agent("apply", manifest, *options)

    def apply(self, *resources, noop=False, warns=False):
        """Each event as "property label", with its status first unless that is `changed`."""
        _, output = self.start(*resources, noop=noop)
        assert output.startswith("{"), output
        result = json.loads(output)
        self.events, self.warnings = result["events"], result["warnings"]
        assert not result["error"], result["error"]
        assert bool(self.warnings) == warns, self.warnings
        words = ((each["status"], each.get("property"), each.get("change")) for each in self.events)
        return [" ".join(filter(None, each)).removeprefix("changed ") for each in words]

    @property
    def message(self):
        return "\n".join(each.get("message", "") for each in self.events)

    def lose_records(self):
        self.host.run(f"find {self.folder}/data -name baselines.json -delete")


@contextlib.contextmanager
def overlay_host():
    """It has no systemd, no network and no package sources. Its /run/shared is `host.shared` here."""
    if os.geteuid() != 0:
        pytest.skip("only root can make a throwaway host")
    with tempfile.TemporaryDirectory(prefix="trimtab-") as name:
        scratch = Path(name)
        for each in ("layers", "shared"):
            (scratch / each).mkdir()
        kept = sorted({str(REPOSITORY), sys.prefix, sys.base_prefix} - {"/usr"})
        command = ["unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]
        # bash stays as process 1, to reap what is left in the background.
        guest = ["bash", "-c", '"$@"; exit', "-", sys.executable, "-P", HERE / "guest.py"]
        near, far = socket.socketpair()
        with near, (scratch / "log").open("w") as log:
            with far:
                process = subprocess.Popen(
                    [*command, HERE / "overlay.sh", scratch, *kept, "--", *guest],
                    stdin=far,
                    stdout=far,
                    stderr=log,
                    env={"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8"},
                    start_new_session=True,
                )
            try:
                host = Host(near, scratch / "log")
                host.shared = scratch / "shared"
                yield host
            finally:
                process.kill()
                process.wait()


@contextlib.contextmanager
def reaching(below, port):
    """While it lasts, a host that was booted on `below` finds this loopback port at GATEWAY."""
    door = below.shared / f"door-{port}"
    is_first = not door.exists()  # the relay inside lasts as long as `below`, and finds each new door by its path
    door.unlink(missing_ok=True)
    with relay.leading_to(port, str(door)):
        if is_first:
            below.run(f"{sys.executable} -P {relay.__file__} {port} /run/shared/{door.name} {GATEWAY}")
        yield


@contextlib.contextmanager
def booted(below):
    """It starts with the files of `below`, which is `host.below` and reaches it at ADDRESS. It ends with `below`."""
    kernel = program("linux.uml", "user-mode-linux")
    program("systemctl", "systemd")
    program("dbus-daemon", "dbus")
    program("modprobe", "kmod", ["/usr/sbin"])
    console = below.shared / "console"
    below.run(f"ip tuntap add tap0 mode tap; ip address add {GATEWAY}/24 dev tap0; ip link set tap0 up")
    # systemd reads every generator and wanted unit again at each daemon-reload, which is slow here.
    below.run("""
        mkdir -p /lib/modules; ln -s /usr/lib/uml/modules/* /lib/modules/
        rm -rf /etc/systemd/system/*.wants /.dockerenv; : >/etc/fstab; echo throwaway >/etc/hostname
        rm -rf /lib/systemd/system-generators /lib/systemd/system/*.target.wants
    """)
    with socket.create_server(("127.0.0.1", 0)) as listener, reaching(below, port := listener.getsockname()[1]):
        unit = _UNIT.format(address=ADDRESS, gateway=GATEWAY, port=port, python=sys.executable, guest=HERE / "guest.py")
        below.write({"/etc/systemd/system/throwaway.service": unit})
        core = max(os.sched_getaffinity(0))  # each system call is a switch between two processes, cheapest on one core
        below.run(
            f"setsid taskset -c {core} {kernel} mem=1G uml_dir=/run root=/dev/root rootfstype=hostfs rootflags=/ "
            f"ro quiet init={HERE}/init.sh con=null con0=null,fd:1 "
            "vec0:transport=tap,ifname=tap0 &>/run/shared/console &"
        )

        def said():
            return console.read_text(errors="replace") if console.exists() else ""

        deadline = time.monotonic() + SECONDS_TO_BOOT
        while not select.select([listener], [], [], 0.5)[0]:
            assert "Kernel panic" not in said(), said()
            assert time.monotonic() < deadline, said()
        with listener.accept()[0] as connection:
            host = Host(connection, console)
            host.below = below
            yield host
