"""Files that never reach a disk, so that a full one does not matter and no secret is left there."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    """Its descriptor. conda-forge's Python has no `os.memfd_create`, being built for an older C library."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
