"""Whether a file is a disk that a guest may be given. Our own code reads it first, and only then QEMU."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from apps.hypervisors.images.checks import disk, formats, qcow2, qemu
from apps.hypervisors.images.checks.verdicts import CannotCheck, require_allowed_size


def examine(path: Path, declared: str, size: int, most_virtual_size: int) -> int:
    """Returns the virtual size, or raises Unfit or CannotCheck."""
    with _opened(path) as file:
        if os.fstat(file.fileno()).st_size != size:
            raise CannotCheck("The server's copy is not the size that was uploaded. Delete it and upload again.")
        formats.require_declared(file, size, declared)
        if declared == "qcow2":
            return _examine_qcow2(path, file, size, most_virtual_size)
        return _examine_raw(path, size, most_virtual_size)


def require_bootable(path: Path, declared: str, disk_size: int) -> None:
    """The part of `examine` that looks at the disk inside. A qcow2 must have passed the rest."""
    length = min(disk.HEAD_BYTES, disk_size)
    with _opened(path) as file:
        head = qemu.read_head(path, declared, length) if declared == "qcow2" else formats.read_at(file, 0, length)
    disk.require_bootable(head, disk_size)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise CannotCheck(f"The server cannot check the file: {error.strerror}. It keeps trying.") from None


def _examine_qcow2(path: Path, file: BinaryIO, size: int, most_virtual_size: int) -> int:
    virtual_size = qcow2.inspect(file, size, most_virtual_size)
    qemu.confirm(path, "qcow2", virtual_size)
    require_bootable(path, "qcow2", virtual_size)
    return virtual_size


def _examine_raw(path: Path, size: int, most_virtual_size: int) -> int:
    require_bootable(path, "raw", size)
    virtual_size = -(-size // formats.SECTOR) * formats.SECTOR
    require_allowed_size(virtual_size, most_virtual_size)
    if qemu.is_installed():
        qemu.confirm(path, "raw", virtual_size)
    return virtual_size
