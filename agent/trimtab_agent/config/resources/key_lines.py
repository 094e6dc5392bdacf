"""The lines of an authorized_keys file. Nothing here touches the host."""

import base64
import binascii
import re
from dataclasses import dataclass

from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.shared.resources import AuthorizedKey
from trimtab_agent.shared.ssh_keys import fingerprint_of

# A type holds no quote, or a key that is named inside an option's text would be taken for the line's own.
_KEY = rb'(?P<type>[^ \t"]+)[ \t]+(?P<blob>[A-Za-z0-9+/]+=*)(?:[ \t\r]++(?P<comment>.*))?'
_OPTIONS = rb'(?P<options>(?:\\"|[^ \t"]|"(?:\\"|[^"])*+")++)[ \t]+'
_FORMS = re.compile(_KEY), re.compile(_OPTIONS + _KEY)
_TYPE_NAME = re.compile(rb"[!-~]{1,128}")


@dataclass(frozen=True)
class KeyLine:
    blob: bytes
    comment: str
    rest: str  # all but the blob, whatever the spacing and the line ending

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.blob)


def split_lines(content: bytes) -> list[bytes]:
    """With their endings. As for sshd, only a line feed ends one."""
    *whole, last = content.split(b"\n")
    return [line + b"\n" for line in whole] + ([last] if last else [])


def parse(line: bytes) -> KeyLine | None:
    line = line.strip(b" \t\r\n")
    if line.startswith(b"#"):
        return None
    for form in _FORMS:
        if (match := form.fullmatch(line)) and (blob := _decoded(match["blob"])):
            parts = {name: (part or b"").decode(errors="replace") for name, part in match.groupdict().items()}
            rest = " ".join(parts[name] for name in ("options", "type", "comment") if parts.get(name))
            return KeyLine(blob, parts["comment"], rest)
    return None


def _decoded(text: bytes) -> bytes | None:
    """A key's blob begins with the name of its type, which need not be one that we know."""
    try:
        blob = base64.b64decode(text, validate=True)
    except binascii.Error:
        return None
    length = int.from_bytes(blob[:4], "big")
    return blob if len(blob) > 4 + length and _TYPE_NAME.fullmatch(blob[4 : 4 + length]) else None


def declared_line(key: AuthorizedKey) -> tuple[bytes, KeyLine]:
    fields = key.options, key.key_type, key.blob, key.comment
    if re.search("[\r\n\0]", "".join((*fields, key.user, key.target))) or "/" in key.user:
        raise Failed('No field of a key may hold a line break or NUL, and no user name a "/".')
    line = " ".join(field for field in fields if field).encode()
    parsed = parse(line)
    if parsed is None or parsed.blob != _decoded(key.blob.encode()):
        raise Failed("The options, type and key do not make a line that sshd can read.")
    return line + b"\n", parsed


def edited(lines: list[tuple[bytes, KeyLine | None]], edits: dict[bytes, bytes]) -> bytes:
    """`edits` has the new line for each blob, or nothing to drop it. A blob's further lines are dropped."""
    unused = dict(edits)
    kept = b"".join(unused.pop(key.blob, b"") if key and key.blob in edits else line for line, key in lines)
    added = b"".join(unused.values())
    return kept + (b"\n" if added and kept and not kept.endswith(b"\n") else b"") + added
