"""Keeps the web processes of one port from contradicting each other."""

import fcntl
import mmap
import os

from trimtab_agent.system.memory_files import memory_file


class SharedIndex:
    """The highest change index that any of them has answered from, in memory that a fork shares.

    The kernel picks the process for each connection. One that is behind this index catches up before it answers, so a
    caller reads its own write, and is never shown an older state than before.
    """

    def __init__(self) -> None:
        self._file = memory_file("change index")
        os.ftruncate(self._file, 8)
        self._cell = memoryview(mmap.mmap(self._file, 8)).cast("q")

    def is_beyond(self, index: int) -> bool:
        return self._cell[0] > index

    def raise_to(self, index: int) -> None:
        if index > self._cell[0]:
            fcntl.lockf(self._file, fcntl.LOCK_EX)  # unlike a semaphore, it is released if its holder is killed
            self._cell[0] = max(self._cell[0], index)
            fcntl.lockf(self._file, fcntl.LOCK_UN)
