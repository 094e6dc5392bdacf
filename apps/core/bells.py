"""Wakes other processes on this machine. Each that waits has a named pipe in a folder, and a ring writes to all."""

import contextlib
import errno
import os
import select
import uuid
from pathlib import Path


def ring(folder: Path) -> None:
    """Never waits, and never fails. A pipe that is full has been rung enough."""
    with contextlib.suppress(OSError):
        for path in folder.glob("*.bell"):
            try:
                with open(path, "wb", 0, opener=_without_waiting) as pipe:
                    pipe.write(b".")
            except OSError as error:
                if error.errno == errno.ENXIO:  # its process has ended
                    path.unlink(missing_ok=True)


class Bell:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        draft = folder / uuid.uuid4().hex  # under its final name, a ring could take it for abandoned
        os.mkfifo(draft, 0o600)
        # Also for writing, or it would read as ended.
        self._pipe = open(draft, "r+b", 0, opener=_without_waiting)  # noqa: SIM115
        draft.rename(draft.with_suffix(".bell"))

    def wait(self, seconds: float) -> bool:
        """Whether it has been rung since the last wait."""
        waiting = select.poll()  # `select.select` fails in a process with thousands of sockets
        waiting.register(self._pipe, select.POLLIN)
        return bool(waiting.poll(1000 * seconds) and self._pipe.read(65536))

    def close(self) -> None:
        self._pipe.close()


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT | os.O_NONBLOCK)
