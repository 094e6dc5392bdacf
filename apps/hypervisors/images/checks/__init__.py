"""Whether a file is a disk that a guest may be given. Our own code reads it first, and only then QEMU."""

import os
from pathlib import Path

from apps.hypervisors.images.checks import formats, qcow2, qemu, raw
from apps.hypervisors.images.checks.verdicts import CannotCheck


def examine(path: Path, declared: str, size: int, most_virtual_size: int) -> int:
    """Returns the virtual size, or raises Unfit or CannotCheck."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size != size:
                raise CannotCheck("The server's copy is not the size that was uploaded. Delete it and upload again.")
            formats.require_declared(file, size, declared)
            inspect = qcow2.inspect if declared == "qcow2" else raw.inspect
            virtual_size = inspect(file, size, most_virtual_size)
        if declared == "qcow2" or qemu.is_installed():
            qemu.confirm(path, declared, virtual_size)
    except OSError as error:
        raise CannotCheck(f"The server cannot check the file: {error.strerror}. It keeps trying.") from None
    return virtual_size
