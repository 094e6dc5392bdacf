"""Lets a run know that the daemon has loaded the service files that it wrote."""

import contextlib
import hashlib
import os
import time

from trimtab_agent.config.folder import ConfigData

LOADED = "services-loaded.json"
PATIENCE = 3.0


def fingerprint(folder: ConfigData) -> str:
    """Empty while there are none."""
    files = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder.services) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if not entry.name.startswith("."):
                    stat = entry.stat()
                    files.append((entry.name, stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest() if files else ""


def note_loaded(folder: ConfigData, loaded: str) -> None:
    with contextlib.suppress(OSError):
        folder.keep(LOADED, loaded)


def wait_until_loaded(folder: ConfigData) -> None:
    """So that the server has the services by the time it judges the run."""
    wanted, deadline = fingerprint(folder), time.monotonic() + PATIENCE
    while (folder.recall(LOADED, str) or "") != wanted and folder.data.is_owned() and time.monotonic() < deadline:
        time.sleep(0.02)
