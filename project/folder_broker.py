"""Celery's broker when there is no Redis: a folder."""

import contextlib
import functools
import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps, loads

from apps.core.bells import Bell, ring

LONGEST_WAIT = 1.0  # in case a ring is lost


def job_of(message: Any) -> str:
    """A message only says "look now", so a later one for the same job replaces it, and no queue can grow."""
    return str(message["headers"].get("task") or uuid.uuid4().hex)


class Channel(filesystem.Channel):
    # For fanout, kombu shares its bindings in files, and a worker dies if it reads one that is still empty.
    supports_fanout = False
    get_table = virtual.Channel.get_table  # type: ignore[assignment]

    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """kombu fills a message's file under its final name, so a worker can take it while it is still empty."""
        draft = Path(self.data_folder_out, f"{uuid.uuid4().hex}.draft")
        try:
            draft.write_text(dumps(payload))
        except OSError:  # or a full disk would gather an empty file for each try
            draft.unlink(missing_ok=True)
            raise
        name = job_of(payload).replace(".", "-")  # kombu takes all after the first dot for the queue
        draft.rename(draft.with_name(f"{name}.{queue}.msg"))
        ring(_bells(self.data_folder_out))

    def _get_many(self, queues: list[str], timeout: float | None = None) -> None:
        """The oldest message of any of them. A job that is called without pause is always the newest."""
        waiting = []
        for path in Path(self.data_folder_in).glob("*.msg"):
            if (queue := path.stem.rpartition(".")[2]) in queues:
                with contextlib.suppress(FileNotFoundError):
                    waiting.append((path.stat().st_mtime_ns, path, queue))
        for _, path, queue in sorted(waiting):
            if message := _take(path):
                self.connection._deliver(message, queue)
                return
        raise Empty


def _take(path: Path) -> Any:
    """None if another worker was first, or a power cut left the file unfinished."""
    try:
        taken = path.rename(path.with_name(f"{uuid.uuid4().hex}.taken"))
    except FileNotFoundError:
        return None
    try:
        return loads(taken.read_bytes())
    except ValueError:
        return None
    finally:
        taken.unlink()


class Transport(filesystem.Transport):
    """A bell wakes the workers. Polling would be either slow or costly."""

    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:  # type: ignore[override]
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        bell = self._bell  # before the first look, or a message could come between the two
        while True:
            with contextlib.suppress(TimeoutError):
                return super().drain_events(connection, timeout=0)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            bell.wait(min(left, LONGEST_WAIT))

    @functools.cached_property
    def _bell(self) -> Bell:
        return Bell(_bells(self.client.transport_options["data_folder_in"]))  # type: ignore[index, union-attr]


def _bells(messages: str) -> Path:
    return Path(messages).with_name("bells")


def folder_options(folder: Path) -> dict[str, Any]:
    messages = folder / "messages"
    messages.mkdir(mode=0o700, parents=True, exist_ok=True)
    return {"data_folder_in": str(messages), "data_folder_out": str(messages)}
