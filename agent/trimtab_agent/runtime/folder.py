"""The agent's data folder: one owner at a time, and files that are wholly old or wholly new."""

import fcntl
import os
import time
from pathlib import Path
from typing import TypeVar

import msgspec

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.system.durable import writing_whole

FORMAT = 1
T = TypeVar("T")


class _Envelope(msgspec.Struct):
    format: int
    data: msgspec.Raw


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = path / "lock"

    def own(self) -> None:
        """Holds the folder until this process ends."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise CannotRun(f"Cannot use {self.path} as the data folder: {error.strerror}.") from None
        # `status` takes the lock for an instant, to see whether an agent runs.
        for _ in range(20):
            if try_lock(descriptor, fcntl.LOCK_EX):
                return
            time.sleep(0.05)
        raise CannotRun(f"Another agent is running on {self.path}. Stop it, or give this one its own --data.")

    def is_owned(self) -> bool:
        try:
            with self._lock.open("rb") as lock:
                return not try_lock(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def inode(self) -> tuple[int, int]:
        """Differs between a folder and any copy of it on the same machine."""
        stat = self._lock.stat()
        return stat.st_dev, stat.st_ino

    def read(self, name: str, kind: type[T]) -> T | None:
        path = self.path / name
        try:
            envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
            if envelope.format > FORMAT:
                raise CannotRun(f"{path} was written by a newer agent (format {envelope.format}). Upgrade this one.")
            return msgspec.json.decode(envelope.data, type=kind)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise CannotRun(f"Cannot read {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise CannotRun(f"{path} is damaged ({error}). Restore it, or move it away to start without it.") from None

    def write(self, name: str, value: object) -> None:
        with writing_whole(self.path / name, f".{name}.new") as file:
            file.write(msgspec.json.encode({"format": FORMAT, "data": value}))


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
