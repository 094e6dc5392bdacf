"""`trimtab-agent pause` and `resume`."""

import argparse
import os
import pwd
import time
from pathlib import Path

from trimtab_agent.cli import say_waiting
from trimtab_agent.config import pauses
from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.runtime import identity
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.status import describe_pause
from trimtab_agent.shared.runs import Pause
from trimtab_agent.shared.text import MAX_NAME, one_line


def pause(arguments: argparse.Namespace) -> None:
    folder = _folder(arguments.data)
    wanted = Pause(time.time() + arguments.seconds, arguments.reason, one_line(_user()[:MAX_NAME]))
    try:
        pauses.begin(folder, wanted)  # before the wait, so that no further run gets in
    except OSError as error:
        raise CannotRun(f"Not paused: cannot write to {folder.path}: {error.strerror}.") from None
    with folder.locked(RUN_LOCK, say_waiting):
        print(f"Paused {describe_pause(wanted)}")


def resume(arguments: argparse.Namespace) -> None:
    folder = _folder(arguments.data)
    with folder.locked(RUN_LOCK, say_waiting):
        was_paused = pauses.current(folder)
        pauses.end(folder)
    print("Resumed." if was_paused else "This host was not paused.")


def _folder(data: Path) -> ConfigData:
    folder = ConfigData(data)
    # A pause in a mistyped folder would protect nothing.
    if not (os.access(folder.path, os.R_OK) or os.access(data / identity.FILE, os.R_OK)):
        raise CannotRun(f"No agent has run on {data}, or this user may not read it.")
    folder.create()
    return folder


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
