"""The endings are those that SeaBIOS 1.16, GRUB 2.06, mkfs.fat 4.2 and Linux 6.1 leave in a serial log."""

import pytest

from trimtab_agent.hypervisor.firmware import boot_failure
from trimtab_agent.hypervisor.pool import GuestFiles

PANIC = "[ 6.27] ---[ end Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0) ]---\r\n"


@pytest.mark.parametrize(
    ("ending", "failure"),
    [
        ("Missing operating system.\r\nNo bootable device.\r\n", "no-boot-device"),
        ("No bootable \x1b[07;12H\x1b[07;13Hdevice.\r\n", "no-boot-device"),
        ("Please insert a bootable floppy and\r\npress any key to try again ... \r\n", "no-boot-device"),
        ("error: file `/boot/grub/i386-pc/normal.mod' not found.\r\ngrub rescue> ", "boot-loader"),
        ("device or file completions.\r\n\n\ngrub> ", "boot-loader"),
        (PANIC, "kernel-panic"),
    ],
)
def test_a_dead_end_counts_only_while_it_ends_the_log(tmp_path, ending, failure):
    files = GuestFiles(tmp_path)
    assert boot_failure(files) == ""

    files.serial_log.write_text("Booting from Hard Disk...\r\n" * 100 + ending)
    assert boot_failure(files) == failure

    with files.serial_log.open("a") as log:
        log.write("SeaBIOS (version 1.16.2)\r\n")
    assert boot_failure(files) == ""
