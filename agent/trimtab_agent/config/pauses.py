"""The pause that a person sets on the host."""

import time

from trimtab_agent.config.folder import WRITE_LOCK, ConfigData
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.runs import Pause

FILE = "pause.json"
# It may have been protecting a hotfix, so it still does.
DAMAGED = Pause(until=2**35 - 1, reason="The record of a pause is damaged. `trimtab-agent resume` ends it.")


def current(folder: ConfigData) -> Pause | None:
    try:
        pause = folder.read(FILE, Pause)
    except CannotRun:
        return DAMAGED
    return pause if pause and pause.until > time.time() else None


def begin(folder: ConfigData, pause: Pause) -> None:
    with folder.locked(WRITE_LOCK):
        folder.write(FILE, pause)


def end(folder: ConfigData) -> None:
    folder.forget(FILE)
