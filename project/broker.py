"""Celery's broker when there is no Redis: a folder."""

import contextlib
import functools
import os
import select
import time
import uuid
from pathlib import Path
from typing import Any, BinaryIO

from kombu.transport import filesystem
from kombu.utils.json import dumps

LONGEST_WAIT = 1.0  # in case another worker took the ring and left the message


class Channel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """kombu fills a message's file under its final name, so a worker can take it while it is still empty."""
        name = f"{time.time_ns()}_{uuid.uuid4().hex}"
        draft = Path(self.data_folder_out, f"{name}.draft")
        draft.write_text(dumps(payload))
        draft.rename(draft.with_name(f"{name}.{queue}.msg"))
        # With no worker there is no reader, and with a full pipe it has been rung enough.
        with contextlib.suppress(OSError), open(_bell(self.data_folder_out), "wb", 0, opener=_without_waiting) as bell:
            bell.write(b".")


class Transport(filesystem.Transport):
    """A pipe wakes the worker. Polling would be either slow or costly."""

    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:  # type: ignore[override]
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        bell = self._listening
        while True:
            with contextlib.suppress(TimeoutError):
                return super().drain_events(connection, timeout=0)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            if select.select([bell], [], [], min(left, LONGEST_WAIT))[0]:
                bell.read(4096)

    @functools.cached_property
    def _listening(self) -> BinaryIO:
        path = _bell(self.client.transport_options["data_folder_in"])  # type: ignore[index, union-attr]
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        return open(path, "r+b", 0, opener=_without_waiting)  # also for writing, or it would read as ended


def _bell(messages: str) -> Path:
    return Path(messages).with_name("bell")


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT | os.O_NONBLOCK)


def folder_options(folder: Path) -> dict[str, Any]:
    messages, control = folder / "messages", folder / "control"
    for each in (messages, control):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    return {
        "data_folder_in": str(messages),
        "data_folder_out": str(messages),
        "control_folder": str(control),
    }
