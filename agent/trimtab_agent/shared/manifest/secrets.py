"""An environment's secrets, as a template reads them."""

import re
from collections.abc import Mapping

KEY = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,127}")
KEY_RULE = "up to 128 letters, digits and underscores, starting with a letter"
LARGEST_SECRET = 64 * 1024


def as_typed(text: str) -> str:
    """A password does not end in the newline that `echo` or an editor adds. A key of several lines needs its last."""
    text = text.replace("\r\n", "\n")
    line = text.rstrip("\n")
    return text if "\n" in line else line


class Secrets:
    """Notes which are read. It is no mapping, so a template can neither list nor print it."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._read: set[str] = set()

    def __getitem__(self, key: str) -> str:
        value = self._values[key]
        self._read.add(value)
        return value


def values_read(secrets: Secrets) -> set[str]:
    """Not a method, whose name a template could not use as a key."""
    return secrets._read
