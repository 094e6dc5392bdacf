"""Images' files, named by ID.

A file and its row cannot change in one transaction. So a mark lies beside a file while its row is being added or
removed, and the sweep looks at marked files only: a server started on the wrong database destroys nothing.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.db import transaction

from apps.hypervisors.models import Image
from trimtab_agent.system.durable import sync_path

SPARE_BYTES = 256 * 2**20  # the database may be on the same disk
SWEEP_AFTER_SECONDS = 300  # longer than any transaction
_MARK = ".unsettled"


def folder() -> Path:
    return settings.DATA_DIR / "images"


def path_of(image: Image) -> Path:
    return folder() / str(image.pk)


def fault_of(image: Image) -> str:
    """Why its file cannot be the one that was uploaded, with the cure. Empty if nothing says so."""
    cure = "Restore it, or delete the image and upload it anew."
    try:
        size = path_of(image).stat().st_size
    except FileNotFoundError:
        return f"Its file is gone from the server. {cure}"
    except OSError as error:
        return f"Its file on the server cannot be read: {error.strerror}. {cure}"
    return "" if size == image.size else f"Its file on the server has {size:,} bytes, not {image.size:,}. {cure}"


def free_bytes() -> int:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return max(0, shutil.disk_usage(folder()).free - SPARE_BYTES)


@dataclass(frozen=True)
class Written:
    size: int
    sha256: str


@contextlib.contextmanager
def adding(image: Image) -> Iterator[None]:
    """Write the file and save the row within this. An error takes the file away again."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = path_of(image)
    with path.with_suffix(_MARK).open("w") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)  # tells the sweep that this upload is alive, however slow
        try:
            yield
        except BaseException:
            _remove(path)
            raise
    transaction.on_commit(lambda: path.with_suffix(_MARK).unlink(missing_ok=True), robust=True)


def write(image: Image, chunks: Iterable[bytes]) -> Written:
    """On return, the file survives a power cut."""
    digest, size = hashlib.sha256(), 0
    with path_of(image).open("xb") as file:
        for chunk in chunks:
            digest.update(chunk)
            size += file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    sync_path(folder())
    return Written(size, digest.hexdigest())


def remove_on_commit(image: Image) -> None:
    path = path_of(image)
    with contextlib.suppress(OSError):  # deleting an image must work on a full disk
        path.with_suffix(_MARK).touch()
    transaction.on_commit(lambda: _remove(path), robust=True)


def sweep() -> None:
    """Finishes what a crash or a rollback left half done."""
    for mark in folder().glob(f"*{_MARK}"):
        with contextlib.suppress(FileNotFoundError, BlockingIOError, ValueError), mark.open("r+") as held:
            if time.time() - mark.stat().st_mtime < SWEEP_AFTER_SECONDS:
                continue
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if Image.objects.filter(pk=uuid.UUID(mark.stem)).exclude(state=Image.State.REJECTED).exists():
                mark.unlink()
            else:
                _remove(mark.with_suffix(""))


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(_MARK).unlink(missing_ok=True)
