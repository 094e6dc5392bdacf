"""Runs a program for a command resource, within its time limit."""

import contextlib
import os
import pwd
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import IO, Any

from trimtab_agent.config.engine.accounts import find_user
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.shared.resources import Command

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
KEPT_OUTPUT = 2000


def execute(command: Command, arguments: Sequence[str], what: str, is_secret: bool) -> tuple[int, str]:
    """The exit status, and the end of the output, ready to follow a message."""
    process = _start(command, arguments, what, is_secret)
    assert process.stdout
    in_time, said = finish(process, process.stdout, command.timeout)
    output = "" if is_secret else said
    if not in_time:
        raise Failed(f"{what} was killed at its time limit of {command.timeout:g} s.{output}")
    return process.returncode, output


def finish(process: subprocess.Popen[bytes], pipe: IO[bytes], seconds: float) -> tuple[bool, str]:
    """Whether it ended in time, or else its process group is killed, and the end of what it wrote to the pipe."""
    tail = bytearray()
    try:
        in_time = _follow(process, pipe.fileno(), time.monotonic() + seconds, tail)
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the kernel
                process.wait(5)
        with pipe:
            _discard_the_rest(pipe.fileno())
    return in_time, "\n" + tail.decode(errors="replace").strip() if tail.strip() else ""


def _start(command: Command, arguments: Sequence[str], what: str, is_secret: bool) -> subprocess.Popen[bytes]:
    user = find_user(command.user) if command.user else _own_user()
    identity: dict[str, Any] = {}
    if user and command.user:
        if os.geteuid() == 0:
            identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        elif user.pw_uid != os.geteuid():
            raise Failed(f"Only an agent that runs as root can run a command as {user.pw_name}.")
    names = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name} if user else {}
    try:
        return subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"PATH": PATH, "LANG": "C.UTF-8", **names, **command.env},
            start_new_session=True,
            umask=0o022,
            preexec_fn=lambda: os.chdir(command.cwd),  # `cwd=` would enter it while still root
            **identity,
        )
    except subprocess.SubprocessError:
        raise Missing(f"{what} cannot enter {'its directory' if is_secret else command.cwd}.", command.cwd) from None
    except OSError as error:
        program = "" if is_secret else f" {arguments[0]}"
        raise Missing(f"{what} cannot start{program}: {error.strerror}.", arguments[0]) from None


def _discard_the_rest(pipe: int) -> None:
    """A process left in the background would die of SIGPIPE, so the pipe gets a reader that lasts as long as it does.

    A file in the pipe's place would fill the disk unseen.
    """
    poller = select.poll()
    poller.register(pipe, select.POLLHUP)
    if not poller.poll(0):
        quiet = subprocess.DEVNULL
        subprocess.Popen(
            ["cat"], stdin=pipe, stdout=quiet, stderr=quiet, cwd="/", env={"PATH": PATH}, start_new_session=True
        )


def _own_user() -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(os.geteuid())
    except KeyError:  # as in many containers
        return None


def _follow(process: subprocess.Popen[bytes], pipe: int, deadline: float, tail: bytearray) -> bool:
    """Ends with the program, even if a daemon that it started holds the pipe open."""
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    while (left := deadline - time.monotonic()) > 0:
        has_ended = process.poll() is not None
        if poller.poll(0 if has_ended else min(left, 0.05) * 1000):
            if not (chunk := os.read(pipe, 2**20)):
                break
            tail[:] = (tail + chunk)[-KEPT_OUTPUT:]
        if has_ended:
            return True
    try:
        process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return False
    return True
