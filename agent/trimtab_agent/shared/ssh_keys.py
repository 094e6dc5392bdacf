"""Reads a public key's line, as in a .pub or an authorized_keys file."""

import base64
import hashlib
import re
from typing import NamedTuple

from trimtab_agent.shared.text import lookalike

_QUOTED = r'"(?:\\"|[^"])*+"'
_OPTIONS = re.compile(rf'(?:\\"|{_QUOTED}|[^ \t"])++')
_OPTION = re.compile(rf"([A-Za-z0-9-]+)(={_QUOTED})?(?:,(?!\Z)|\Z)")
_KEY = re.compile(r"[ \t]*+([^ \t]++)[ \t]++([^ \t]++)(.*)", re.DOTALL)
_SWITCHES = ("agent-forwarding", "port-forwarding", "pty", "touch-required", "user-rc", "verify-required")
_FLAGS = {"cert-authority", "restrict"} | {no + name for name in (*_SWITCHES, "x11-forwarding") for no in ("", "no-")}
_SETTINGS = {"command", "environment", "expiry-time", "from", "permitlisten", "permitopen", "principals", "tunnel"}


class PublicKey(NamedTuple):
    key_type: str
    blob: bytes
    comment: str = ""
    options: str = ""

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.blob)


def fingerprint_of(blob: bytes) -> str:
    """As `ssh-keygen -l` prints it for a plain key."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def is_private_key(text: str) -> bool:
    return "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key-File")


def why_not_a_key(text: str) -> str:
    """Follows the key's name in a message. It never quotes the text, which may be a secret pasted by mistake."""
    if "BEGIN SSH2 PUBLIC KEY" in text:
        return "is in PuTTY's form; convert it with ssh-keygen -i -f FILE"
    if "BEGIN PUBLIC KEY" in text:
        return "is in PEM form; convert it with ssh-keygen -i -m PKCS8 -f FILE"
    cure = 'give one unbroken line such as "ssh-ed25519 AAAA... comment"'
    return f"is not a whole public key; {lookalike(text) or cure}"


def parse_public_key(line: str) -> PublicKey | None:
    """None for a comment, or a line that holds no whole key."""
    line = line.strip(" \t\r\n")
    if line.startswith("#"):
        return None
    if key := _parse_key(line, ""):
        return key
    options = _OPTIONS.match(line)
    return _parse_key(line[options.end() :], options[0]) if options else None


def are_known_options(options: str) -> bool:
    """sshd ignores the whole line for one option that it cannot read."""
    position = 0
    while position < len(options):
        option = _OPTION.match(options, position)
        if not option or option[1].lower() not in (_SETTINGS if option[2] else _FLAGS):
            return False
        position = option.end()
    return True


def _parse_key(text: str, options: str) -> PublicKey | None:
    if not (words := _KEY.match(text)):
        return None
    try:
        blob = base64.b64decode(words[2], validate=True)
    except ValueError:
        return None
    return PublicKey(words[1], blob, words[3].strip(" \t"), options) if _is_whole(words[1], blob) else None


def _is_whole(key_type: str, blob: bytes) -> bool:
    """A blob is a run of length-prefixed parts, of which the first repeats its type. A certificate has more."""
    parts, start = [], 0
    while (end := start + 4 + int.from_bytes(blob[start : start + 4])) <= len(blob):
        parts.append(blob[start + 4 : end])
        start = end
    return len(parts) > 1 and parts[0].decode("latin-1") == key_type and (start == len(blob) or "-cert-" in key_type)
