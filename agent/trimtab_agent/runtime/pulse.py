"""Shows `trimtab-agent status` that the daemon keeps its status file current. A frozen one still holds its lock."""

import time

from trimtab_agent.runtime.folder import DataFolder

FILE = "pulse"
SECONDS = 3.0
OVERDUE = 5 * SECONDS


def beat(folder: DataFolder) -> None:
    """It means nothing after a reboot, so it is not forced to the disk."""
    draft = folder.path / f".{FILE}.new"
    draft.write_text(f"{time.monotonic():.0f}")
    draft.replace(folder.path / FILE)


def is_overdue(folder: DataFolder) -> bool:
    try:
        return abs(time.monotonic() - float((folder.path / FILE).read_text())) > OVERDUE
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        return True
