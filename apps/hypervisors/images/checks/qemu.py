"""QEMU's own opinion of a file, asked with the format stated and within limits."""

import errno
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from apps.hypervisors.images.checks.verdicts import CannotCheck, Unfit

PROGRAM = "qemu-img"
CPU_SECONDS = 30
MEMORY_KIB = 2**20
WALL_SECONDS = 120
_ONLY_LEAKS = 3  # check's status for unused clusters, which harm no guest
_SERVER_ERRORS = [os.strerror(each) for each in (errno.EIO, errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENOMEM)]


def is_installed() -> bool:
    return shutil.which(PROGRAM) is not None


def confirm(path: Path, declared: str, virtual_size: int) -> None:
    if not is_installed():
        raise CannotCheck(
            "It cannot be checked, because the server has no qemu-img. "
            "Install it there (the package qemu-utils, or qemu-img), and the check goes on by itself."
        )
    info = _ask("info", path, declared)
    details = info.get("format-specific", {}).get("data", {})
    if info.get("backing-filename") or details.get("data-file") or info.get("encrypted") or details.get("corrupt"):
        raise Unfit("QEMU finds that it points at another file, is encrypted or is marked as corrupt.")
    if info.get("virtual-size", 0) > virtual_size:
        raise Unfit("QEMU finds a larger virtual size than its header gives.")
    if declared == "qcow2":
        _ask("check", path, declared)


def read_head(path: Path, declared: str, length: int) -> bytes:
    """The first bytes of the disk, as a guest would read them. Only for a file that has passed `confirm`."""
    with tempfile.TemporaryDirectory() as scratch:
        head = Path(scratch, "head")
        done = _run("dd", "-f", declared, "-O", "raw", f"bs={length}", "count=1", f"if={path}", f"of={head}")
        if done.returncode and "error while reading" in done.stderr:
            _read_through(path)
            raise Unfit("It is damaged: QEMU cannot read its first sectors.")
        if done.returncode:
            raise CannotCheck(f"The server's qemu-img failed: {_first_line(done, path)}. It keeps trying.")
        return head.read_bytes()


def _read_through(path: Path) -> None:
    """QEMU gives one error for a cluster that it cannot unpack and for a failing disk. Only the second raises here."""
    with path.open("rb") as file:
        while file.read(2**20):
            pass


def _ask(command: str, path: Path, declared: str) -> dict[str, Any]:
    done = _run(command, "-f", declared, "--output=json", str(path))
    if done.returncode in (0, _ONLY_LEAKS):
        try:
            return json.loads(done.stdout)
        except ValueError:
            raise CannotCheck(f"The server's qemu-img {command} does not answer in JSON.") from None
    said = _first_line(done, path)
    if done.returncode == -signal.SIGXCPU:
        raise Unfit(
            f"qemu-img {command} needs more than {CPU_SECONDS} s of CPU time for it, which no sound image does."
        )
    if done.returncode < 0 or any(error in said for error in _SERVER_ERRORS) or not _works():
        raise CannotCheck(f"The server's qemu-img failed: {said}. It keeps trying.")
    raise Unfit(f"It is damaged. qemu-img {command} says: {said}.")


def _works() -> bool:
    """An image is blamed only by a qemu-img that passes a good one."""
    with tempfile.TemporaryDirectory() as scratch:
        control = f"{scratch}/control"
        steps = [("create", "-f", "qcow2", control, "1M"), ("check", "-f", "qcow2", control)]
        return all(_run(*step).returncode == 0 for step in steps)


def _run(*arguments: str) -> subprocess.CompletedProcess[str]:
    # The shell sets the limits, because Python's preexec_fn can deadlock in a process with threads.
    limits = f'ulimit -S -t {CPU_SECONDS} && ulimit -v {MEMORY_KIB} && ulimit -c 0 && exec "$@"'
    # A damaged image gets a line for each cluster, which is too much to hold in memory.
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        try:
            done = subprocess.run(
                ["/bin/sh", "-c", limits, "sh", shutil.which(PROGRAM) or PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=complaints,
                errors="replace",
                env={"LC_ALL": "C", "MALLOC_ARENA_MAX": "1"},  # each further arena would count against the limit
                timeout=WALL_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise CannotCheck(f"The server's qemu-img did not finish in {WALL_SECONDS} s. It keeps trying.") from None
        complaints.seek(0)
        done.stderr = complaints.readline(1000)
    return done


def _first_line(done: subprocess.CompletedProcess[str], path: Path) -> str:
    line = done.stderr.replace(str(path), "the image").removeprefix("qemu-img: ")
    return "".join(filter(str.isprintable, line))[:200].rstrip(". ") or f"it ended with status {done.returncode}"
