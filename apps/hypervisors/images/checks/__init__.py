"""Whether a file is a disk that a guest may be given. Our own code reads it first, and only then QEMU."""

import os
from pathlib import Path
from typing import BinaryIO

from apps.hypervisors.images.checks import disk, formats, qcow2, qemu
from apps.hypervisors.images.checks.verdicts import CannotCheck, require_allowed_size


def examine(path: Path, declared: str, size: int, most_virtual_size: int) -> int:
    """Returns the virtual size, or raises Unfit or CannotCheck."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size != size:
                raise CannotCheck("The server's copy is not the size that was uploaded. Delete it and upload again.")
            formats.require_declared(file, size, declared)
            if declared == "qcow2":
                return _examine_qcow2(path, file, size, most_virtual_size)
            return _examine_raw(path, file, size, most_virtual_size)
    except OSError as error:
        raise CannotCheck(f"The server cannot check the file: {error.strerror}. It keeps trying.") from None


def _examine_qcow2(path: Path, file: BinaryIO, size: int, most_virtual_size: int) -> int:
    virtual_size = qcow2.inspect(file, size, most_virtual_size)
    qemu.confirm(path, "qcow2", virtual_size)
    disk.require_bootable(qemu.read_head(path, "qcow2", min(disk.HEAD_BYTES, virtual_size)), virtual_size)
    return virtual_size


def _examine_raw(path: Path, file: BinaryIO, size: int, most_virtual_size: int) -> int:
    disk.require_bootable(formats.read_at(file, 0, disk.HEAD_BYTES), size)
    virtual_size = -(-size // formats.SECTOR) * formats.SECTOR
    require_allowed_size(virtual_size, most_virtual_size)
    if qemu.is_installed():
        qemu.confirm(path, "raw", virtual_size)
    return virtual_size
