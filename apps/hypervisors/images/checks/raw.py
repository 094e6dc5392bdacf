"""A raw disk has no header, so its first sector is all that tells it from junk."""

import struct
from typing import BinaryIO

from apps.hypervisors.images.checks.formats import SECTOR, read_at
from apps.hypervisors.images.checks.verdicts import Unfit, require_allowed_size, require_within

_PARTITION = struct.Struct("<B3xB3xII")  # status, type, first sector, sectors
_GPT_PROTECTIVE = 0xEE
_TO_THE_END = 0xFFFFFFFF


def inspect(file: BinaryIO, size: int, most_virtual_size: int) -> int:
    first = read_at(file, 0, SECTOR)
    if first[510:] != b"\x55\xaa":
        raise Unfit("It is not a bootable disk: its first sector does not end in the boot signature 55aa.")
    require_within(max(_end_by_mbr(first), _end_by_gpt(file)), size, "its partition table")
    virtual_size = -(-size // SECTOR) * SECTOR
    require_allowed_size(virtual_size, most_virtual_size)
    return virtual_size


def _end_by_mbr(first: bytes) -> int:
    entries = list(_PARTITION.iter_unpack(first[446:510]))
    if any(status not in (0, 0x80) for status, *_ in entries):
        return 0  # boot code, not a table
    ends = (
        start + count for _, kind, start, count in entries if kind and (kind, count) != (_GPT_PROTECTIVE, _TO_THE_END)
    )
    return max(ends, default=0) * SECTOR


def _end_by_gpt(file: BinaryIO) -> int:
    """The header names the sector of its spare copy, which is the disk's last."""
    header = read_at(file, SECTOR, 40)
    return (int.from_bytes(header[32:], "little") + 1) * SECTOR if header.startswith(b"EFI PART") else 0
