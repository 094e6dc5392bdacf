"""What a file looks like, from the marks that formats leave at its ends."""

from typing import BinaryIO

from apps.hypervisors.images.checks.verdicts import Unfit

SECTOR = 512
_QCOW2 = "a qcow2 image"
_CONVERT = "Convert it with qemu-img convert -O qcow2."
_UNPACK = "Unpack it first."
_MARKS = [  # offset, bytes, what it is, what to do
    (0, b"QFI\xfb\0\0\0\x01", "a qcow image of version 1", _CONVERT),
    (0, b"QFI\xfb", _QCOW2, "Upload it with the format qcow2."),
    (0, b"QED\0", "a QED image", _CONVERT),
    (0, b"KDMV", "a VMDK image", _CONVERT),
    (0, b"COWD", "a VMDK image", _CONVERT),
    (0, b"# Disk DescriptorFile", "a VMDK descriptor", _CONVERT),
    (0, b"conectix", "a VHD image", _CONVERT),
    (0, b"vhdxfile", "a VHDX image", _CONVERT),
    (64, b"\x7f\x10\xda\xbe", "a VDI image", _CONVERT),
    (0, b"LUKS\xba\xbe", "a LUKS-encrypted disk", "Decrypt it first."),
    (0, b"\x1f\x8b\x08", "a gzip file", _UNPACK),
    (0, b"\xfd7zXZ\0", "an xz file", _UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "a zstd file", _UNPACK),
    (0, b"BZh", "a bzip2 file", _UNPACK),
    (0, b"PK\x03\x04", "a zip file", _UNPACK),
    (257, b"ustar", "a tar file", _UNPACK),
]


def read_at(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def require_declared(file: BinaryIO, size: int, declared: str) -> None:
    looks_like, advice = _recognise(read_at(file, 0, SECTOR), read_at(file, max(0, size - SECTOR), SECTOR))
    if looks_like == (_QCOW2 if declared == "qcow2" else ""):
        return
    if looks_like:
        raise Unfit(f"It was declared as {declared}, but looks like {looks_like}. {advice}")
    raise Unfit("It was declared as qcow2, but has no qcow2 header. If it is a raw disk, upload it as raw.")


def _recognise(head: bytes, tail: bytes) -> tuple[str, str]:
    for offset, mark, what, advice in _MARKS:
        if head.startswith(mark, offset):
            return what, advice
    if b"createType=" in head:  # a descriptor's first line is only a comment
        return "a VMDK descriptor", _CONVERT
    if tail.startswith(b"conectix"):  # a fixed VHD is a raw disk with a footer
        return "a VHD image", _CONVERT
    return "", ""
