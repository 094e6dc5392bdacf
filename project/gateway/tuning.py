"""Python's defaults suit neither a loop that shares its process with threads, nor a million lasting objects."""

import ctypes
import gc
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TLS_BUFFER = 256 * 1024


def tune_interpreter() -> None:
    # The loop gives up the interpreter at each TLS call, and a writer at each query. While Django renders a page,
    # they get it back only after this long. The default is 5 ms.
    sys.setswitchinterval(0.002)
    # A parked poll outlives the young generations, so by default a large fleet sets off a full pass every few seconds,
    # and that pass takes seconds itself.
    gc.set_threshold(2000, 10, 500)
    tune_allocator()


def tune_allocator() -> None:
    """uvloop gives each TLS connection a large buffer, and uses a page of it. Mapped by itself, it costs that page.

    Left alone, glibc soon moves such buffers to the heap, where thousands of them waste memory and slow every malloc.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _TLS_BUFFER)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)  # fixing the one also fixes this, at a value that is too low
