"""How far a guest's boot has come. The BIOS copies its screen to the serial port, so the serial log tells."""

import contextlib
import re
import time
from collections.abc import Iterator

from trimtab_agent.hypervisor.pool import GuestFiles
from trimtab_agent.shared import guests

HANDOVER = "Booting from Hard Disk"
PATIENCE_SECONDS = 10.0
SETTLE_SECONDS = 0.3  # for the disk's boot code to give up
# A boot stops at these, so they count only as the last words of a log.
_DEAD_ENDS = {
    # SeaBIOS, the usual master boot records, and the boot sector of mkfs.fat.
    guests.NO_BOOT_DEVICE: re.compile(
        r"(No bootable device|Missing operating system|Invalid partition table|press any key to try again)[ .]*\Z"
    ),
    guests.BOOT_LOADER: re.compile(r"grub( rescue)?>\Z"),
    guests.KERNEL_PANIC: re.compile(r"---\[ end Kernel panic - not syncing: .*\Z"),
}
_ENDING_BYTES = 512
_CURSOR_AND_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def boot_failure(files: GuestFiles) -> str:
    with contextlib.suppress(OSError):  # one log must not stop the report on all guests
        ending = _CURSOR_AND_COLOUR.sub("", files.console(_ENDING_BYTES)).rstrip()
        return next((why for why, words in _DEAD_ENDS.items() if words.search(ending)), "")
    return ""


@contextlib.contextmanager
def booting(files: GuestFiles) -> Iterator[None]:
    """Around what boots a guest. Unless it has booted before, waits until the BIOS has tried its disk.

    A guest with nothing to boot would otherwise be reported as running for a moment.
    """
    before = files.log_size()
    is_in_doubt = not before or boot_failure(files)
    yield
    if is_in_doubt:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while HANDOVER not in files.console(max(0, files.log_size() - before)) and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(SETTLE_SECONDS)
