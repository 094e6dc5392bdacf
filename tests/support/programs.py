"""Finding and running real programs."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

_STACK = os.environ.get("TRIMTAB_TEST_STACK", "embedded")
assert _STACK in ("embedded", "production"), "TRIMTAB_TEST_STACK must be embedded or production"
PRODUCTION = _STACK == "production"
MOST_WORKERS = 10
PEERS = Path(os.environ.get("TRIMTAB_TEST_PEERS", "/opt/trimtab-peers"))
_handed_out = set()


def free_port():
    """Below the kernel's range for outgoing connections, and in a span of this test worker's own."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    first = 12000 + 1000 * (worker % MOST_WORKERS + MOST_WORKERS * PRODUCTION)  # the two stacks run side by side
    for port in random.SystemRandom().sample(range(first, first + 1000), 1000):
        with socket.socket() as probe:
            if port not in _handed_out and probe.connect_ex(("127.0.0.1", port)):
                _handed_out.add(port)
                return port
    raise RuntimeError("This test worker has used up its ports.")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def command_line(pid):
    """Empty once the process has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    except (FileNotFoundError, ProcessLookupError):
        return []


def children_of(pid):
    try:
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        return []


def open_files(pid):
    found = set()
    with contextlib.suppress(OSError):  # it has ended
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                found.add(str(link.readlink()))
    return found


def program(name, package, also_in=()):
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, also_in)))
    if not found:
        pytest.skip(f"{name} is missing: install Debian's {package}")
    return found


def peer_program(name):
    """Consul, Traefik or Prometheus. Debian lacks the first two, and builds the last without Consul discovery."""
    found = shutil.which(name, path=PEERS / "bin") or shutil.which(name)
    if not found:
        install = f"micromamba create -y -p {PEERS} -c conda-forge consul traefik prometheus"
        pytest.skip(f"{name} is missing: run `{install}`")
    return found


class Process:
    """Its output, from every start, goes to one log file."""

    def __init__(self, command, log: Path, env=None, **options):
        self.command, self.log, self.options = [str(part) for part in command], log, options
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("TRIMTAB_", "DJANGO_"))}
        self.env |= env or {}
        self._popen = None

    def start(self):
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._popen = subprocess.Popen(
                self.command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.options
            )
        return self

    @property
    def pid(self):
        return self._popen.pid

    @property
    def pids(self):
        """Its own and its children's, such as the web processes of `trimtab web`."""
        return [self.pid, *children_of(self.pid)]

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    def output(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def send(self, number):
        """A freeze and its end reach the children too."""
        self._popen.send_signal(number)
        for child in children_of(self.pid) if number in (signal.SIGSTOP, signal.SIGCONT) else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)

    def wait(self):
        return self._popen.wait(60)

    def kill(self):
        self._popen.kill()
        self.wait()

    def stop(self, number=signal.SIGTERM):
        if self.running:
            self.send(signal.SIGCONT)
            self.send(number)
            try:
                self.wait()
            finally:
                self._popen.kill()


@contextlib.contextmanager
def running(command, log, env=None, ended_by=signal.SIGKILL, **options):
    process = Process(command, log, env, **options).start()
    try:
        yield process
    finally:
        process.stop(ended_by)


def stop_together(processes):
    with ThreadPoolExecutor() as pool:
        list(pool.map(Process.stop, processes))
