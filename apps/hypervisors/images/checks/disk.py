"""What a BIOS would find on the disk that an image holds, whatever its format."""

import struct
from collections.abc import Iterator
from uuid import UUID

from apps.hypervisors.images.checks.formats import SECTOR
from apps.hypervisors.images.checks.verdicts import Unfit

HEAD_BYTES = 2**16  # the boot sector and a GPT's entries
_BOOT_CODE = slice(0, 440)
_MBR_ENTRY = struct.Struct("<B3xB3xII")  # status, type, first sector, sectors
_GPT_HEADER = struct.Struct("<8s24xQ32xQII")  # mark, sector of its copy; the entries' sector, number and size
_GPT_PROTECTIVE, _MBR_EFI_SYSTEM = 0xEE, 0xEF
_GPT_EFI_SYSTEM = UUID("c12a7328-f81f-11d2-ba4b-00a0c93ec93b").bytes_le
_TO_THE_END = 0xFFFFFFFF


def require_bootable(head: bytes, size: int) -> None:
    """Takes the disk's first HEAD_BYTES, and its size."""
    head = head.ljust(HEAD_BYTES, b"\0")
    if head[510:SECTOR] != b"\x55\xaa":
        raise Unfit("It is not a bootable disk: its first sector does not end in the boot signature 55aa.")
    partitions = _mbr_entries(head)
    gpt_end, gpt_types = _gpt(head)
    if (end := max(gpt_end, *_ends(partitions), 0) * SECTOR) > size:
        raise Unfit(f"The disk is truncated: its partition table runs to byte {end:,}, but it ends at {size:,}.")
    if any(head[_BOOT_CODE]):
        return
    # A BIOS would run the zeros, and hang without a word.
    if _GPT_EFI_SYSTEM in gpt_types or any(kind == _MBR_EFI_SYSTEM for _, kind, *_ in partitions):
        raise Unfit(
            "It needs UEFI: it has an EFI system partition and no boot code for a BIOS, by which guests here boot. "
            "Use a BIOS or hybrid image for x86-64."
        )
    raise Unfit("It is not a bootable disk: its first sector has no boot code. Install a boot loader for BIOS on it.")


def _mbr_entries(head: bytes) -> list[tuple[int, ...]]:
    entries = list(_MBR_ENTRY.iter_unpack(head[446:510]))
    return entries if all(status in (0, 0x80) for status, *_ in entries) else []  # else boot code, not a table


def _ends(partitions: list[tuple[int, ...]]) -> Iterator[int]:
    for _, kind, start, count in partitions:
        if kind and (kind, count) != (_GPT_PROTECTIVE, _TO_THE_END):
            yield start + count


def _gpt(head: bytes) -> tuple[int, set[bytes]]:
    """The disk's sectors, of which the header's spare copy is the last, and the types of its partitions."""
    mark, spare, table, count, size = _GPT_HEADER.unpack_from(head, SECTOR)
    if mark != b"EFI PART":
        return 0, set()
    entries = head[table * SECTOR :][: count * size]
    return spare + 1, {entries[at : at + 16] for at in range(0, len(entries), size or 1)}
