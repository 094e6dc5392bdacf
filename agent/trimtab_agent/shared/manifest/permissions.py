"""Modes and ACL entries: their spellings, and whether the two can both hold on one path."""

import re

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.nodes import Scalar
from trimtab_agent.shared.text import is_one_line

_MODE = re.compile(r"(?:0o|0)?[0-7]{3,4}")
_ENTRY = re.compile(
    r"(d:|default:)?(u|user|g|group|m|mask|o|other):(?:([^:/]{0,256}):)?([0-7]|[rwx-]{1,3})",
)
_KINDS = {"u": "user", "g": "group", "m": "mask", "o": "other"}
_BITS = {"r": 4, "w": 2, "x": 1}


def read_mode(form: Form) -> int | None:
    if (text := form.text("mode")) is None:
        return None
    if not _MODE.fullmatch(text):
        form.refuse("mode", 'must be three or four octal digits, such as "0644"')
        return None
    mode, node = int(text, 8), form.values["mode"]
    if isinstance(node, Scalar) and node.plain and (len(text) == 3 or text[0] != "0") and _looks_decimal(mode):
        form.refuse("mode", 'could be octal or decimal; write it as four octal digits in quotes, such as "0644"')
        return None
    return mode


def _looks_decimal(mode: int) -> bool:
    """A program writes 0644 as 420 and 0770 as 504. Read as octal, such numbers give rights that nobody asks for."""
    owner, others = mode >> 6 & 7, (mode >> 3 | mode) & 7
    return bool(others & ~owner) or 0 < owner < 4 or mode in (0o511, 0o504, 0o2541)


def read_entries(form: Form) -> tuple[str, ...]:
    entries: dict[str, str] = {}
    spellings = [spelling.strip() for text in form.texts("entries") for spelling in text.split(",")]
    for number, spelling in enumerate(spellings, 1):
        try:
            who, rights = _parse_entry(spelling)
        except ValueError as error:
            form.refuse("entries", f"item {number} {error}")
            continue
        if who in entries:
            form.refuse("entries", f"item {number} is for the same user, group or mask as an earlier one; keep one")
        entries[who] = rights
    return tuple(sorted(f"{who}:{rights}" for who, rights in entries.items()))


def _parse_entry(spelling: str) -> tuple[str, str]:
    if not is_one_line(spelling) or not (found := _ENTRY.fullmatch(spelling)):
        raise ValueError('must be like "user:NAME:rw-" or "default:group:NAME:r-x", with rights from r, w and x')
    default, kind, name, rights = "default:" if found[1] else "", _KINDS[found[2][0]], found[3], found[4]
    if kind in ("mask", "other") and name:
        raise ValueError(f'cannot have a name; write it like "{kind}::r-x"')
    if kind in ("user", "group") and name is None:
        raise ValueError(f'needs a name and rights, like "{kind}:NAME:r-x"')
    if not default and not name and kind != "mask":
        raise ValueError("is one of the mode's own entries; set it with mode on the file or directory")
    name = (name or "").strip()
    if name.isascii() and name.isdigit():
        name = str(int(name))
    return f"{default}{kind}:{name}", _letters(int(rights) if rights.isdigit() else _bits(rights))


def _bits(letters: str) -> int:
    return sum(bit for letter, bit in _BITS.items() if letter in letters)


def _letters(bits: int) -> str:
    return "".join(letter if bits & bit else "-" for letter, bit in _BITS.items())


def cure_for_mask(mode: int, entries: tuple[str, ...]) -> str:
    """Empty if the mode's group bits, which are the ACL's mask, suit the entries."""
    mask = mode >> 3 & 7
    asked = next((_bits(entry[-3:]) for entry in entries if entry.startswith("mask:")), None)
    needed = mask if asked is None else asked
    for entry in entries:
        if entry.startswith(("user:", "group:")):
            needed |= _bits(entry[-3:])
    cures = [f'use mode "{mode & ~0o070 | needed << 3:04o}"'] if needed != mask else []
    if asked not in (None, needed):
        cures.append(f'write the mask as "mask::{_letters(needed)}"')
    return " and ".join(cures)
