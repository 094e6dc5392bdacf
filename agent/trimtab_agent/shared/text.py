"""Rules for text that will be stored, and shown to people."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from trimtab_agent.shared.tree import MAX_DEPTH

# PostgreSQL cannot store NUL, and a lone surrogate has no UTF-8 form.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# What web pages and word processors put in the place of plain characters. Both are for a regular expression's [].
ODD_SPACES = "\xa0\xad\u2000-\u200b\u200e\u200f\u202f\u205f\u2060\u3000\ufeff"
CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_MOST_GUESSES = 2000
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


def storable_json(value: Any, depth: int = 0) -> Any:
    """Each key and string is made storable, and what is nested too deep is cut off."""
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict | list | tuple) and depth >= MAX_DEPTH:
        return "(nested too deep)"
    if isinstance(value, dict):
        return {storable(key): storable_json(item, depth + 1) for key, item in value.items()}
    return [storable_json(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value


def clip_output(text: str) -> str:
    """Output or a message as it is kept: storable, and at most 4096 bytes."""
    return storable(text[:MAX_OUTPUT_BYTES]).encode()[:MAX_OUTPUT_BYTES].decode(errors="ignore")


def quoted(text: str) -> str:
    """A user's word inside a message."""
    return f'"{one_line(text[:MAX_NAME])}"'


def lookalike(text: str) -> str:
    """The cause and cure, if `text` holds a character that only looks like a space or a quote."""
    if found := re.search(f"[{ODD_SPACES}]", text):
        name = f"{unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"
        return f"there is an invisible {name} here; " + ("use plain spaces" if found[0].isspace() else "delete it")
    return 'there is a curly quote here; use straight ones (")' if re.search(f"[{CURLY_QUOTES}]", text) else ""


def did_you_mean(word: str, choices: Iterable[str], otherwise: str) -> str:
    import difflib

    near = {choice[:256].lower(): choice for choice in choices if abs(len(choice) - len(word)) <= 10}
    guesses = difflib.get_close_matches(word[:256].lower(), list(near)[:_MOST_GUESSES], cutoff=0.7)
    guesses.sort(key=lambda guess: sorted(guess) != sorted(word.lower()))  # swapped letters are the likeliest slip
    return f"did you mean {quoted(near[guesses[0]])}?" if guesses else otherwise
