"""The pause that a person sets on the host, or orders from the console."""

import time

from trimtab_agent.config.folder import WRITE_LOCK, ConfigData
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.runs import Pause, PauseOrder

FILE = "pause.json"
LAST_ORDER = "pause-order.json"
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


def last_order(folder: ConfigData) -> str:
    return folder.recall(LAST_ORDER, str) or ""


def obey(folder: ConfigData, order: PauseOrder | None) -> bool:
    """Each order once, and none at the cost of a pause that was set on the host. Returns whether this one was new."""
    if order is None:
        return False
    with folder.locked(WRITE_LOCK):
        if order.id == last_order(folder):
            return False
        if (present := current(folder)) is None or present.order:
            if order.seconds:
                folder.write(FILE, Pause(time.time() + order.seconds, order.reason, order.by, order.id))
            else:
                end(folder)
        folder.write(LAST_ORDER, order.id)
    return True
