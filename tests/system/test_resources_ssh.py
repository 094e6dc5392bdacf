"""SSH keys, with real users and a real sshd."""

import base64
import hashlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.host import mode_of, needs_root, new_user_name, real_user
from tests.support.programs import free_port
from tests.support.waiting import until
from trimtab_agent.config.engine import backups
from trimtab_agent.shared.resources import (
    AuthorizedKey,
    Command,
    File,
)

pytestmark = needs_root


def blob(number):
    return base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes([number]) * 32).decode()


def key(user, blob, target="", **fields):
    fingerprint = base64.b64encode(hashlib.sha256(base64.b64decode(blob)).digest()).decode().rstrip("=")
    path = f"{target or f'~{user}'} SHA256:{fingerprint}"
    return AuthorizedKey(path=path, user=user, key_type="ssh-ed25519", blob=blob, target=target, **fields)


class Sshd:
    def __init__(self, host):
        self.folder, self.port = host.root / "sshd", free_port()
        self.folder.mkdir()
        for name in "host", "client":
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        self.blob = (self.folder / "client.pub").read_text().split()[1]
        (self.folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/host\nPidFile none\nStrictModes yes\n"
            f"AuthorizedKeysFile {host.root}/keys/%u .ssh/authorized_keys\nAuthenticationMethods publickey\n"
        )

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def admits(self, name):
        options = "BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "StrictHostKeyChecking=no"
        options += f"UserKnownHostsFile={self.folder}/known", "KexAlgorithms=curve25519-sha256"
        ssh = [
            "ssh",
            "-F",
            "none",
            "-i",
            self.folder / "client",
            "-p",
            str(self.port),
            *(f"-o{each}" for each in options),
        ]
        done = subprocess.run([*ssh, f"{name}@127.0.0.1", "id -un"], capture_output=True, text=True, timeout=45)
        return done.stdout.strip() == name


@pytest.fixture
def sshd(host):
    sshd = Sshd(host)
    # It insists on /run/sshd, so it gets a /run of its own.
    script = f"mount -t tmpfs none /run && mkdir -m 755 /run/sshd && exec /usr/sbin/sshd -Def {sshd.folder}/config"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script]) as process:
        try:
            until(sshd.listens)
            yield sshd
        finally:
            process.terminate()


def test_sshd_accepts_a_key_that_root_wrote_before_the_user_existed(host, sshd):
    name = new_user_name()
    central = key(name, sshd.blob, host.path(f"keys/{name}"), comment="ci")
    assert host.apply(central) == ["ensure intentional"]
    assert (host.events[0].path, host.events[0].message) == (central.target, f"{central.path.split()[1]} ci")
    assert (Path(central.target).stat().st_uid, mode_of(central.target), mode_of(host.path("keys"))) == (
        0,
        0o644,
        0o755,
    )
    with real_user(host.path("home"), name):
        assert sshd.admits(name)
        assert host.apply(replace(central, absent=True)) == ["ensure intentional"]
        assert not sshd.admits(name)
        assert host.apply(central) == ["ensure intentional"]
        assert sshd.admits(name)


def test_sshd_accepts_a_key_in_a_home_directory(host, sshd, user):
    own = key(user.pw_name, sshd.blob, options='environment="A=ssh-rsa b,\\"c",no-pty')
    assert host.apply(own) == ["ensure intentional"]
    file = host.root / "home/.ssh/authorized_keys"
    assert [(path.stat().st_uid, mode_of(path)) for path in (file.parent, file)] == [
        (user.pw_uid, 0o700),
        (user.pw_uid, 0o600),
    ]
    assert sshd.admits(user.pw_name)
    assert host.apply(own) == []


@pytest.mark.parametrize("trick", ["file", "folder", "hard", "fifo", "unreadable"])
def test_a_user_cannot_point_their_key_file_at_roots(host, user, trick):
    (host.root / "vault").mkdir(mode=0o700)
    victim, folder = host.root / "vault/authorized_keys", host.root / "home/.ssh"
    victim.write_text(f"ssh-ed25519 {blob(9)} hunter2\n")
    victim.chmod(0o600)
    file = folder / "authorized_keys"
    folder.symlink_to(victim.parent) if trick == "folder" else folder.mkdir()
    os.lchown(folder, user.pw_uid, user.pw_gid)
    match trick:
        case "file":
            file.symlink_to(victim)
        case "hard":
            file.hardlink_to(victim)
        case "fifo":
            os.mkfifo(file)
        case "unreadable":
            shutil.copy(victim, file)
    before = victim.stat()
    assert host.apply(key(user.pw_name, blob(1), purge=True)) == ["failed ensure"]
    assert (victim.stat().st_ctime_ns, victim.stat().st_atime_ns) == (before.st_ctime_ns, before.st_atime_ns)
    assert "hunter2" not in repr(host.events)
    assert (backups.list_backups(host.backups), list(victim.parent.iterdir())) == ([], [victim])


def test_where_others_can_write_root_and_missing_users_fail_alone(host):
    (host.root / "sticky").mkdir()
    (host.root / "sticky").chmod(0o1777)
    keys = [key(name, blob(1), host.path(f"sticky/{name}")) for name in ("root", "no-such")]
    keys += [
        key("no-such", blob(1)),
        key("a", blob(2), host.path("k"), comment="x\ny"),
        key("a", blob(1), host.path("k")),
    ]
    assert host.apply(*keys) == ["failed ensure"] * 4 + ["ensure intentional"]
    assert list((host.root / "sticky").iterdir()) == []


def test_a_directory_that_the_user_cannot_enter_is_warned_of_and_left(host, user):
    (host.root / "keys").mkdir(mode=0o700)
    assert host.apply(key(user.pw_name, blob(1), host.path("keys/k")), warns=True) == ["ensure intentional"]
    assert mode_of(host.root / "keys") == 0o700


def test_keys_match_by_blob_and_other_lines_stay(host):
    file = host.root / "k"
    others = f'# ssh-ed25519 {blob(1)}\njunk "\ncommand="",no-pty new-type {blob(3)} \xe9\r\n'.encode("latin-1")
    same = f" ssh-ed25519\t{blob(2)}  two\r\n".encode()
    file.write_bytes(
        f"ssh-ed25519 {blob(1)} old\n".encode() + others + same + f"no-pty ssh-ed25519 {blob(1)}\nend".encode()
    )
    keys = [key("a", blob(number), str(file), comment=word) for number, word in ((1, "one"), (2, "two"), (4, "four"))]
    assert host.apply(*keys) == ["key adopted", "ensure intentional"]
    first, last = f"ssh-ed25519 {blob(1)} one\n".encode(), f"ssh-ed25519 {blob(4)} four\n".encode()
    assert file.read_bytes() == first + others + same + b"end\n" + last
    file.write_bytes(b"no-pty " + file.read_bytes().removesuffix(last))
    keys[1] = replace(keys[1], comment="2")
    assert host.apply(*keys) == ["key corrective", "key intentional", "ensure corrective"]


def test_purging_removes_only_keys_that_nothing_declares(host):
    file = host.root / "k"
    file.write_text(f"# note\nssh-ed25519 {blob(9)} stranger\n")
    one, two = key("a", blob(1), str(file), purge=True), key("a", blob(2), str(file))
    assert host.apply(one, two) == ["ensure intentional", "ensure intentional", "ensure adopted"]
    assert "stranger" in host.events[2].message
    gate = Command(path="gate", run=("false",))
    assert host.apply(one, gate, replace(two, requires=(gate.key,))) == ["failed run action", "skipped ensure"]
    file.write_text(file.read_text() + f"ssh-ed25519 {blob(9)}\n")
    assert host.apply(one) == ["ensure intentional", "ensure corrective"]
    assert (host.apply(one), file.read_text()) == ([], f"# note\nssh-ed25519 {blob(1)}\n")


def test_a_file_is_written_once_and_requires_holds(host):
    file = host.root / "k"
    file.touch()
    between = File(path=host.path("between"))
    one, two = key("a", blob(1), str(file)), key("a", blob(2), str(file), requires=(between.key,))
    after = Command(path="after", run=("grep", "-q", blob(1), str(file)), on_change=(one.key,))
    host.apply(one, between, two, after)
    assert [event.type for event in host.events] == ["file", "ssh_authorized_key", "ssh_authorized_key", "command"]
    assert len(backups.list_backups(host.backups)) == 1

    file.write_text("")
    assert host.apply(one, after, between, replace(two, requires=(after.key,))) == [
        "ensure corrective",
        "run action",
        "ensure corrective",
    ]


def test_a_draft_that_a_killed_run_left_in_a_home_is_cleared(host, user):
    def die_at_rename():
        agent = os.getpid()
        os.rename = lambda *_, **__: os._exit(1)
        os.waitpid = lambda *_: any(host.root.rglob(".trimtab-*")) and os.kill(agent, signal.SIGKILL)

    own = key(user.pw_name, blob(1))
    assert host.apply_in_child(own, prepare=die_at_rename) == -signal.SIGKILL
    assert host.apply(own) == ["ensure intentional"]
    assert [path.name for path in (host.root / "home").rglob("*")] == [".ssh", "authorized_keys"]


def test_a_failed_write_fails_only_the_keys_that_needed_it(host):
    one, two = (key("a", blob(number), host.path("k")) for number in (1, 2))
    host.apply(one)
    host.backups.touch()
    after = File(path=host.path("f"), requires=(one.key,))
    assert host.apply(one, two, after, warns=True) == ["failed ensure intentional", "ensure intentional"]
    assert host.apply(replace(two, absent=True, purge=True), warns=True) == ["failed ensure"]


def test_two_spellings_of_one_file_do_not_undo_each_other(host, user):
    keys = key(user.pw_name, blob(1)), key(user.pw_name, blob(1), f"{user.pw_dir}/.ssh/authorized_keys", absent=True)
    assert host.apply(*keys) == ["failed ensure", "ensure intentional"]
    assert host.apply(*keys) == ["failed ensure"]


def test_a_user_who_cannot_write_the_target_is_told_why_it_is_theirs_to_write(host):
    shared = host.root / "shared"
    (shared / "keys").mkdir(parents=True)
    shared.chmod(0o775)
    with real_user(host.path("home")) as user:
        assert host.apply(key(user.pw_name, blob(1), f"{shared}/keys/a"))[0].startswith("failed")

    assert f"Not only root can change {shared}" in host.events[0].message
    assert f"Give {user.pw_name} the file" in host.events[0].message
