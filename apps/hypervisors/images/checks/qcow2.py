"""Reads a qcow2's header and tables. `qemu-img check` passes a file that lacks the end of its last data cluster."""

import struct
from typing import BinaryIO, NamedTuple

from apps.hypervisors.images.checks.formats import SECTOR, read_at
from apps.hypervisors.images.checks.verdicts import Unfit, require_allowed_size, require_within

_VERSION_2 = struct.Struct(">4xIQ4xIQIIQQI12x")
_VERSION_3 = struct.Struct(">Q20xI")  # incompatible features, length of the header
_DIRTY, _CORRUPT, _DATA_FILE, _COMPRESSION_TYPE, _SUBCLUSTERS = (1 << bit for bit in range(5))
_KNOWN_FEATURES = _DIRTY | _COMPRESSION_TYPE | _SUBCLUSTERS
_BACKING_FORMAT, _DATA_FILE_NAME = 0xE2792ACA, 0x44415441  # header extensions
_OFFSET = 0x00FFFFFFFFFFFE00
_READS_AS_ZEROS, _COMPRESSED = 1, 1 << 62
_MOST_L1_ENTRIES = 2**22  # QEMU's own limit
_FLATTEN = "Make it stand alone with qemu-img convert -O qcow2."


class _Header(NamedTuple):
    version: int
    backing_file_offset: int
    cluster_bits: int
    virtual_size: int
    encryption: int
    l1_entries: int
    l1_offset: int
    refcount_offset: int
    refcount_clusters: int
    features: int = 0
    length: int = _VERSION_2.size

    @property
    def cluster(self) -> int:
        return 1 << self.cluster_bits


def inspect(file: BinaryIO, size: int, most_virtual_size: int) -> int:
    header = _read_header(file, size)
    _require_plain(header, _extensions(read_at(file, 0, header.cluster), header.length))
    require_allowed_size(header.virtual_size, most_virtual_size)
    require_within(header.refcount_offset + header.refcount_clusters * header.cluster, size, "its refcount table")
    require_within(_end_of_data(file, size, header), size, "its data")
    return header.virtual_size


def _read_header(file: BinaryIO, size: int) -> _Header:
    require_within(_VERSION_2.size + _VERSION_3.size, size, "its header")
    start = read_at(file, 0, SECTOR)
    header = _Header(*_VERSION_2.unpack_from(start))
    if header.version == 3:
        features, length = _VERSION_3.unpack_from(start, _VERSION_2.size)
        header = header._replace(features=features, length=length)
    elif header.version != 2:
        raise Unfit(f"Its header gives the qcow2 version {header.version}, and only 2 and 3 exist.")
    if not 9 <= header.cluster_bits <= 21:
        raise Unfit(f"Its header is damaged: a cluster size of 2^{header.cluster_bits} bytes is not possible.")
    if header.virtual_size < SECTOR:
        raise Unfit(f"Its virtual size is {header.virtual_size} bytes, which is less than one sector.")
    return header


def _extensions(first_cluster: bytes, offset: int) -> set[int]:
    kinds = set()
    while offset + 8 <= len(first_cluster):
        kind, length = struct.unpack_from(">II", first_cluster, offset)
        if not kind:
            break
        kinds.add(kind)
        offset += 8 + -(-length // 8) * 8
    return kinds


def _require_plain(header: _Header, extensions: set[int]) -> None:
    if header.backing_file_offset or _BACKING_FORMAT in extensions:
        raise Unfit(f"It points at a backing file, which would be read from the hypervisor. {_FLATTEN}")
    if header.features & _DATA_FILE or _DATA_FILE_NAME in extensions:
        raise Unfit(f"It points at an external data file, which would be read from the hypervisor. {_FLATTEN}")
    if header.encryption:
        raise Unfit("It is encrypted, and a hypervisor would have no key. Decrypt it first.")
    if header.features & _CORRUPT:
        raise Unfit("QEMU has marked it as corrupt. Repair it with qemu-img check -r all.")
    if unknown := header.features & ~_KNOWN_FEATURES:
        raise Unfit(f"It needs an unknown qcow2 feature (incompatible bit {unknown.bit_length() - 1}).")


def _end_of_data(file: BinaryIO, size: int, header: _Header) -> int:
    """The last byte of the file that a guest can read."""
    entry = struct.Struct(">QQ" if header.features & _SUBCLUSTERS else ">Q")
    covered = header.cluster // entry.size * header.cluster  # by one L2 table
    needed = -(-header.virtual_size // covered)
    if not needed <= header.l1_entries <= _MOST_L1_ENTRIES:
        raise Unfit("Its header is damaged: the L1 table does not fit the virtual size.")
    require_within(header.l1_offset + header.l1_entries * 8, size, "its L1 table")
    end, seen = 0, set()
    for number, (pointer,) in enumerate(struct.iter_unpack(">Q", read_at(file, header.l1_offset, needed * 8))):
        if not (table := pointer & _OFFSET):
            continue
        if table in seen or table % header.cluster:  # or a small file could keep this loop busy for long
            raise Unfit("It is damaged: its L2 tables overlap.")
        seen.add(table)
        require_within(table + header.cluster, size, "an L2 table")
        positions = range(number * covered, header.virtual_size, header.cluster)
        for position, words in zip(positions, entry.iter_unpack(read_at(file, table, header.cluster)), strict=False):
            if words[0]:
                end = max(end, _end_of_cluster(header, position, *words))
    return end


def _end_of_cluster(header: _Header, position: int, entry: int, subclusters: int | None = None) -> int:
    if entry & _COMPRESSED:
        offset_bits = 70 - header.cluster_bits
        more_sectors, offset = divmod(entry % _COMPRESSED, 1 << offset_bits)
        return (offset // SECTOR + more_sectors) * SECTOR + 1  # the last sector need not be full
    if subclusters is None:
        length = 0 if entry & _READS_AS_ZEROS else header.cluster
    else:
        length = (subclusters & 0xFFFFFFFF).bit_length() * header.cluster // 32
    offset = entry & _OFFSET
    return offset + min(length, header.virtual_size - position) if offset and length else 0
