"""Files that are wholly old or wholly new, whenever a process dies or the power fails."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def writing_whole(path: Path, draft_name: str = "", *, replace: bool = True) -> Iterator[BinaryIO]:
    """Gives a draft, which takes the name once it is on disk. Without `replace`, a taken name is a FileExistsError.

    A path with one writer can name its draft, so that the next write clears away what a crash has left.
    """
    draft = path.with_name(draft_name or f".{path.name}.{os.urandom(8).hex()}")
    try:
        with create_private(draft) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
            draft.unlink()
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync_path(path.parent)


def create_private(path: Path) -> BinaryIO:
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync_path(path: Path | str, inside: int | None = None) -> None:
    """Forces a file's content to the disk, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY, dir_fd=inside)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
