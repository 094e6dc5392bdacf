"""Reads ACL entries as getfacl prints them and setfacl takes them."""

import re

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.permissions import bits_of, letters_of
from trimtab_agent.shared.text import is_one_line, lookalike

_ENTRY = re.compile(
    r"""(?P<default>d:|default:)?
        (?:(?P<kind>u|user|g|group|m|mask|o|other):)?
        (?:(?P<name>[^:]{0,256}):)?[ ]*
        (?P<rights>0*[0-7]|[rwxX-]{1,4})""",
    re.VERBOSE,
)
# Within a word, "#" is part of a name.
_COMMENT = re.compile(r"(?:^|[ \t])#.*")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|\\)")
_KINDS = {"u": "user", "g": "group", "m": "mask", "o": "other"}


def read_entries(form: Form) -> tuple[str, ...]:
    entries: dict[str, str] = {}
    lines = [_COMMENT.sub("", line) for text in form.texts("entries") for line in text.split("\n")]
    spellings = [each.strip() for line in lines for each in line.split(",") if each.strip()]
    if lines and not spellings:
        form.refuse("entries", "holds no entry; write [] for none")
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
    found = _ENTRY.fullmatch(spelling)
    if not found or not (found["kind"] or found["name"]):
        rule = 'must be like "user:NAME:rw-" or "default:group:NAME:r-x", with rights from r, w, x and X'
        raise ValueError(f"is not an entry: {cause}" if (cause := lookalike(spelling)) else rule)
    kind = _KINDS[(found["kind"] or "user")[0]]
    if kind in ("mask", "other") and found["name"]:
        raise ValueError(f'cannot have a name; write it like "{kind}::r-x"')
    if kind in ("user", "group") and found["name"] is None:
        raise ValueError(f'needs a name and rights, like "{kind}:NAME:r-x"')
    typed = found["rights"]
    rights = letters_of(int(typed[-1]) if typed.isdigit() else bits_of(typed))
    if "X" in typed and "x" not in typed:
        rights = rights[:2] + ("x" if found["default"] else "X")  # only a directory has default entries
    return f"{'default:' if found['default'] else ''}{kind}:{_name(found['name'] or '')}", rights


def _name(typed: str) -> str:
    """getfacl writes a space as \\040, and a backslash twice."""
    raw = _ESCAPE.sub(
        lambda escape: b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 8)]),
        typed.strip().encode(errors="surrogatepass"),
    )
    name = raw.decode(errors="surrogateescape")
    if ":" in name or not is_one_line(name):
        raise ValueError('has a name with ":", a control character or bytes that are not UTF-8; give its number')
    return str(int(name)) if name.isascii() and name.isdigit() else name
