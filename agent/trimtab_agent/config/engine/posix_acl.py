"""POSIX ACLs in the form that Linux keeps in extended attributes."""

import errno
import os
import struct

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
NAMED_USER, NAMED_GROUP, NOBODY = 0x02, 0x08, 0xFFFFFFFF
OWNER, GROUP, MASK, OTHER = (0x01, NOBODY), (0x04, NOBODY), (0x10, NOBODY), (0x20, NOBODY)
Who = tuple[int, int]  # a tag and an id; sorted, they are in the order that the kernel demands
Table = dict[Who, int]
_VERSION, _ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")


def decode(raw: bytes) -> Table:
    return {(tag, number): rights for tag, rights, number in _ENTRY.iter_unpack(raw[len(_VERSION) :])}


def encode(table: Table) -> bytes:
    return _VERSION + b"".join(_ENTRY.pack(tag, rights, number) for (tag, number), rights in sorted(table.items()))


def mode_of(table: Table) -> int:
    return table[OWNER] << 6 | table.get(MASK, table[GROUP]) << 3 | table[OTHER]


def of_mode(mode: int) -> Table:
    return {OWNER: mode >> 6 & 7, GROUP: mode >> 3 & 7, OTHER: mode & 7}


def with_mode(table: Table, mode: int) -> Table:
    """What chmod would make of it."""
    return table | {OWNER: mode >> 6 & 7, MASK if MASK in table else GROUP: mode >> 3 & 7, OTHER: mode & 7}


def named(table: Table) -> Table:
    return {who: rights for who, rights in table.items() if who[0] in (NAMED_USER, NAMED_GROUP)}


def union(table: Table) -> int:
    rights = table[GROUP]
    for each in named(table).values():
        rights |= each
    return rights


def read(descriptor: int, which: str) -> Table:
    try:
        return decode(os.getxattr(descriptor, which))
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.ENOTSUP):
            return {}
        raise


def write(descriptor: int, which: str, table: Table) -> None:
    if table:
        os.setxattr(descriptor, which, encode(table))
    elif read(descriptor, which):
        os.removexattr(descriptor, which)
