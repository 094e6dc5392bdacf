"""How the daemon starts again as another install, or under its own systemd unit."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import msgspec

from trimtab_agent.runtime.errors import CannotRun

_DAEMON_PID = "TRIMTAB_DAEMON_PID"


class Program(msgspec.Struct, frozen=True):
    """What the daemon was started as. Links are not resolved, since pointing one elsewhere is an upgrade."""

    launcher: str
    command: tuple[str, ...]
    arguments: tuple[str, ...]
    directory: str
    stamp: str  # of the launcher, at that start


def this_program(join_secret: str) -> Program:
    """It is stored, so the join secret is left out."""
    launcher = str(Path(sys.argv[0]).absolute())
    command = (sys.executable, "-m", "trimtab_agent") if launcher.endswith("__main__.py") else (launcher,)
    arguments = tuple(each.replace(join_secret, "hidden") if join_secret else each for each in sys.argv[1:])
    return Program(launcher, command, arguments, str(Path.cwd()), stamp_of(launcher))


def stamp_of(launcher: str) -> str:
    """pip, dpkg and rpm all write the launcher anew with each install, whatever its version."""
    try:
        stat = Path(launcher).stat()
    except OSError:
        return "missing"
    return f"{stat.st_ino}:{stat.st_ctime_ns}"


def start_again(program: Program) -> NoReturn:
    """The process keeps its ID, so a supervisor sees no exit, and none is needed."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the new daemon takes it over
    try:
        os.execv(program.command[0], [*program.command, *sys.argv[1:]])
    except OSError as error:
        raise CannotRun(f"Cannot start {program.command[0]}: {error.strerror}. Install the agent again.") from None


def mark_as_daemon() -> None:
    os.environ[_DAEMON_PID] = str(os.getpid())


def own_unit() -> str:
    """In a run that the daemon started: the systemd service that they are both in, if any."""
    if os.environ.get(_DAEMON_PID) != str(os.getppid()):
        return ""
    groups = (line.rpartition("/")[2] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return next((name for name in groups if name.endswith(".service")), "")
