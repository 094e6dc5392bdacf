"""Rules for text that will be stored, and shown to people."""

import re

# PostgreSQL cannot store NUL, and a lone surrogate has no UTF-8 form.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
MAX_NAME = 256
MAX_OUTPUT_BYTES = 4096
HOST_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"
HOST_NAME_RULE = "up to 253 letters, digits, dots, dashes and underscores, starting with a letter or digit"


def is_storable(text: str) -> bool:
    return _UNSTORABLE.search(text) is None


def is_one_line(text: str) -> bool:
    return _CONTROL.search(text) is None


def one_line(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def clip_output(text: str) -> str:
    """Output or a message as it is kept: storable, and at most 4096 bytes."""
    return storable(text[:MAX_OUTPUT_BYTES]).encode()[:MAX_OUTPUT_BYTES].decode(errors="ignore")


def quoted(text: str) -> str:
    """A user's word inside a message."""
    return f'"{one_line(text[:MAX_NAME])}"'
