"""A clock for waits that outlast a run of the agent. A step of the wall clock does not move it."""

import contextlib
import time

import msgspec

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.identity import boot_id

FILE = "clock.json"


class SteadyClock(msgspec.Struct, frozen=True):
    """It is set by the wall clock once in each boot, since nothing else says how long the host was off."""

    boot: str
    booted_at: float

    @classmethod
    def of(cls, folder: DataFolder) -> "SteadyClock":
        with contextlib.suppress(CannotRun):
            if (saved := folder.read(FILE, cls)) and saved.boot == boot_id() != "":
                return saved
        clock = cls(boot_id(), time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))
        with contextlib.suppress(OSError):  # the next run sets it again
            folder.write(FILE, clock)
        return clock

    def now(self) -> float:
        return self.booted_at + time.clock_gettime(time.CLOCK_BOOTTIME)
