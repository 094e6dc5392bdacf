"""Runs that are killed, disks that are full, and mounts."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.host import Host, needs_root, scratch_host
from trimtab_agent.shared.resources import (
    Command,
    Directory,
    File,
)


def die_at(turn):
    """A real SIGKILL, just after the `turn`th call that makes a write last or moves it into place."""
    calls = itertools.count(1)

    def fatal(function):
        def call(*arguments, **options):
            function(*arguments, **options)
            if next(calls) == turn:
                os.kill(os.getpid(), signal.SIGKILL)

        return call

    for name in "fsync", "fdatasync", "rename", "replace", "mkdir":
        setattr(os, name, fatal(getattr(os, name)))


def catalog(host, version):
    file = File(path=host.path("f"), content=version * 1000)
    reload = Command(path="reload", run=("cp", "f", "loaded"), cwd=str(host.root), on_change=(file.key,))
    return file, reload, Directory(path=host.path(f"{version}/inner"))


@pytest.mark.parametrize("next_version", "bc")
def test_a_kill_at_any_point_tears_nothing_loses_no_command_and_is_not_drift(next_version):
    left_drafts = False
    for turn in itertools.count(1):
        with scratch_host() as host:
            host.apply(*catalog(host, "a"))
            code = host.apply_in_child(*catalog(host, "b"), prepare=lambda turn=turn: die_at(turn))
            if code == 0:
                break
            assert code == -signal.SIGKILL
            assert (host.root / "f").read_text() in ("a" * 1000, "b" * 1000)
            left_drafts |= any(host.root.rglob(".trimtab-*"))

            host.apply(*catalog(host, next_version))
            assert {event.change for event in host.events} <= {"intentional", "action"}
            assert (host.root / "loaded").read_text() == next_version * 1000
            assert list(host.root.parent.rglob(".*")) == []
    assert left_drafts


def test_a_kill_in_the_first_run_is_not_a_loss_of_records():
    for turn in range(1, 10):
        with scratch_host() as host:
            file = File(path=host.path("f"), content="a")
            assert host.apply_in_child(file, prepare=lambda turn=turn: die_at(turn)) == -signal.SIGKILL
            assert host.apply(replace(file, content="b")) in (["ensure intentional"], ["content intentional"])


def in_own_mounts(function, folder):
    script = f"import sys, runpy; runpy.run_path({__file__!r})[{function.__name__!r}](sys.argv[1])"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        ["unshare", "--mount", sys.executable, "-c", script, folder], env=env, capture_output=True, text=True
    )
    return done.returncode, done.stderr


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def meet_full_disks_and_mounts(folder):
    host = Host(Path(folder))
    host.data.mkdir()
    for disk in host.root, host.data:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k,mode=755", "none", disk], check=True)
    file = File(path=host.path("f"), content="old\n" * 3000)
    host.apply(file)
    for disk in host.root, host.data:
        old, file = file.content, replace(file, content=f"{disk.name}\n" * 3000)
        fill(disk / "filler")
        assert host.apply(file) == ["failed content intentional"]
        assert "No space left on device" in host.events[0].message
        assert (host.root / "f").read_text() == old
        assert list(host.root.parent.rglob(".*")) == []
        (disk / "filler").unlink()
        assert host.apply(file) == ["content intentional"]

    for name in "tree/mounted", "precious/inner":
        (host.root / name).mkdir(parents=True)
    subprocess.run(["mount", "--bind", host.root / "precious", host.root / "tree/mounted"], check=True)
    assert host.apply(Directory(path=host.path("tree"), absent=True, recursive=True)) == ["failed ensure adopted"]
    assert (host.root / "precious/inner").exists()


@needs_root
def test_a_full_disk_tears_nothing_and_removal_stops_at_a_mount(tmp_path):
    assert in_own_mounts(meet_full_disks_and_mounts, tmp_path) == (0, "")


def meet_mounted_files(folder):
    host = Host(Path(folder))
    origin, file = Path(folder, "origin"), File(path=host.path("hosts"), content="short\n", mode=0o640)
    origin.write_text("a longer text than the new one\n")
    Path(file.path).touch()
    subprocess.run(["mount", "--bind", origin, file.path], check=True)

    assert host.apply(file) == ["content adopted", "mode adopted"]
    assert (origin.read_text(), host.apply(file), list(host.root.glob(".*"))) == ("short\n", [], [])
    assert host.apply(replace(file, absent=True)) == ["failed ensure intentional"]
    assert "is a mount point" in host.events[0].message

    subprocess.run(["mount", "-o", "remount,bind,ro", file.path], check=True)
    assert host.apply(replace(file, content="other\n")) == ["failed content intentional"]
    assert "Mount it writable" in host.events[0].message


@needs_root
def test_a_file_that_is_a_mount_point_is_written_in_place(tmp_path):
    assert in_own_mounts(meet_mounted_files, tmp_path) == (0, "")
