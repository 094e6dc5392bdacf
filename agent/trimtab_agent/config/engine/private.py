"""Files in the agent's own folders, which nobody else can reach."""

import os
from collections.abc import Iterable
from pathlib import Path

DRAFT = ".draft"


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(DRAFT)
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            os.fchmod(file.fileno(), 0o600)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path | str, inside: int | None = None) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=inside)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
