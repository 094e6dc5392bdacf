"""A scratch folder that the engine manages, and real users to try it with."""

import contextlib
import ctypes
import hashlib
import os
import pwd
import secrets
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import msgspec
import pytest

from trimtab_agent.config.engine.apply import apply, load_providers
from trimtab_agent.config.engine.setting import Failed, Setting
from trimtab_agent.shared.runs import Event

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make users and mounts")


class Host:
    def __init__(self, folder):
        self.root, self.data = folder / "root", folder / "data"
        self.root.mkdir()
        self.root.chmod(0o755)
        self.records, self.backups, self.services = (self.data / name for name in ("records", "backups", "services"))
        self.sources, self.fetched, self.plugin = {}, [], {}
        self.events, self.warnings = [], []

    def path(self, name):
        return f"{self.root}/{name}"

    def source(self, content):
        digest = hashlib.sha256(content).hexdigest()
        self.sources[digest] = content
        return digest

    def fetch(self, digest):
        self.fetched.append(digest)
        if digest not in self.sources:
            raise Failed(f"Cannot fetch {digest}.")
        return self.sources[digest]

    def call_plugin(self, plugin, function, arguments):
        return self.plugin[function](*arguments)

    def apply(self, *resources, noop=False, warns=False, **trials):
        """Each event as "property label", with its status first unless that is `changed`."""
        outcome = apply(
            resources, Setting(self.records, self.backups, self.services, noop, self.fetch, self.call_plugin, **trials)
        )
        self.leftovers = {each.path: each.why for each in outcome.leftovers}
        self.events = msgspec.json.decode(msgspec.json.encode(outcome.events), type=list[Event])
        self.warnings = outcome.warnings
        assert bool(self.warnings) == warns, self.warnings
        return [f"{each.status} {each.property} {each.change}".removeprefix("changed ").strip() for each in self.events]

    def apply_in_child(self, *resources, prepare):
        """The child's exit code: 0 if no resource failed, negative if a signal ended it."""
        load_providers(resources)  # the child may become a user who cannot read the source
        if (child := os.fork()) == 0:
            try:
                prepare()
                os._exit(any(each.startswith("failed") for each in self.apply(*resources)))
            finally:
                os._exit(2)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def snapshot(self):
        """Differs after any write."""
        paths = self.root.parent.rglob("*")
        return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in paths}


@contextlib.contextmanager
def scratch_host():
    """As root, it is where sshd's StrictModes finds nothing to object to, which rules out /tmp."""
    folder = Path(tempfile.mkdtemp(prefix="trimtab-test-", dir="/var/lib" if os.geteuid() == 0 else None))
    folder.chmod(0o755)
    try:
        yield Host(folder)
    finally:
        shutil.rmtree(folder)


def new_user_name():
    return f"tt{secrets.token_hex(5)}"


@contextlib.contextmanager
def real_user(home, name=None):
    name = name or new_user_name()
    subprocess.run(["/usr/sbin/useradd", "-lMU", "-d", home, "-p", "*", "-s", "/bin/sh", name], check=True)
    try:
        user = pwd.getpwnam(name)
        Path(home).mkdir(mode=0o700)
        os.chown(home, user.pw_uid, user.pw_gid)
        yield user
    finally:
        subprocess.run(["/usr/sbin/userdel", "--force", name], check=True, capture_output=True)


def bind_privately(*pairs):
    """For `apply_in_child`. Each pair is a source and a mount point, and the mounts end with the process."""
    assert ctypes.CDLL(None).unshare(0x20000) == 0  # CLONE_NEWNS
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    for source, point in pairs:
        subprocess.run(["mount", "--bind", source, point], check=True)


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def acl_of(path):
    listing = subprocess.run(["getfacl", "-cnpE", path], check=True, capture_output=True, text=True)
    return listing.stdout.split()


def setfacl(*arguments):
    subprocess.run(["setfacl", *arguments], check=True)
