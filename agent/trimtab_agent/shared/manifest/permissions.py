"""How a mode is spelt, and whether it and an ACL can both hold on one path."""

import re

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.nodes import Scalar

_MODE = re.compile(r"(?:0o|0)?[0-7]{3,4}")
_BITS = {"r": 4, "w": 2, "x": 1}


def read_mode(form: Form, key: str = "mode") -> int | None:
    if (text := form.text(key)) is None:
        return None
    if not _MODE.fullmatch(text):
        form.refuse(key, 'must be three or four octal digits, such as "0644"')
        return None
    mode, node = int(text, 8), form.values[key]
    if isinstance(node, Scalar) and node.plain and (len(text) == 3 or text[0] != "0") and _looks_decimal(mode):
        form.refuse(key, 'could be octal or decimal; write it as four octal digits in quotes, such as "0644"')
        return None
    return mode


def _looks_decimal(mode: int) -> bool:
    """A program writes 0644 as 420 and 0770 as 504. Read as octal, such numbers give rights that nobody asks for."""
    owner, others = mode >> 6 & 7, (mode >> 3 | mode) & 7
    return bool(others & ~owner) or 0 < owner < 4 or mode in (0o511, 0o504, 0o2541)


def bits_of(letters: str) -> int:
    return sum(bit for letter, bit in _BITS.items() if letter in letters)


def letters_of(bits: int) -> str:
    return "".join(letter if bits & bit else "-" for letter, bit in _BITS.items())


def cure_for_mode(mode: int, entries: tuple[str, ...], is_directory: bool) -> str:
    """Empty if the mode suits the entries. Its group bits are the ACL's mask, where it has one."""
    execute = "x" if is_directory or mode & 0o111 else "-"
    rights = {
        entry[:-4]: bits_of(entry[-3:].replace("X", execute)) for entry in entries if not entry.startswith("default:")
    }
    named = [bits for who, bits in rights.items() if not who.endswith(":")]
    asked, group = rights.get("mask:"), mode >> 3 & 7
    if asked is not None:
        group = asked
    elif not named:
        group = rights.get("group:", group)
    for bits in named:
        group |= bits
    needed = mode & ~0o777 | rights.get("user:", mode >> 6 & 7) << 6 | group << 3 | rights.get("other:", mode & 7)
    cures = [f'use mode "{needed:04o}"'] if needed != mode else []
    if asked not in (None, group):
        cures.append(f'write the mask as "mask::{letters_of(group)}"')
    return " and ".join(cures)
