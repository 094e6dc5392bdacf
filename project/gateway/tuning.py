"""Python's defaults suit neither a loop that shares its process with threads, nor a million lasting objects."""

import gc
import sys


def tune_interpreter() -> None:
    # The loop gives up the interpreter at each TLS call, and a writer at each query. While Django renders a page,
    # they get it back only after this long. The default is 5 ms.
    sys.setswitchinterval(0.002)
    # A parked poll outlives the young generations, so by default a large fleet sets off a full pass every few seconds,
    # and that pass takes seconds itself.
    gc.set_threshold(2000, 10, 500)
