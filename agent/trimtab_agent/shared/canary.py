"""The canary's image: one x86 boot sector that writes a marker to the first serial port, and halts."""

MARKER = "TRIMTAB-CANARY-OK"

_PRINT_AND_HALT = bytes.fromhex(
    "fa"  # cli
    "31c0 8ed8"  # ds = 0
    "be177c"  # si = the text, which follows this code at 0x7c17
    "baf803"  # dx = 0x3f8, the first serial port
    "fc"  # cld
    "ac 84c0 7403 ee ebf8"  # send bytes up to the first zero
    "f4 ebfd"  # halt, for good
)


def boot_sector(text: str = MARKER) -> bytes:
    return (_PRINT_AND_HALT + text.encode() + b"\n\0").ljust(510, b"\0") + b"\x55\xaa"
