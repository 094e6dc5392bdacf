"""Prints. Hosts and users write much of the text, and must not be able to steer the terminal."""

import contextlib
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from trimtab_agent.shared.text import one_line

_CODES = {"bad": "1;31", "warn": "1;33", "good": "1;32", "unknown": "1;35", "strong": "1", "faint": "2"}
_TONES = {
    "bad": "critical silent failed zombie orphan stale",
    "warn": "warning degraded unauthorized paused drifted overdue maintenance",
    "good": "ok healthy passing alive resolved",
    "unknown": "unknown",
}
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")  # these would make a command read as another
_LABEL_WIDTH = 8
_NARROWEST, _WIDEST = 40, 120


class Toned(NamedTuple):
    tone: str
    text: str


def state(word: str, text: str = "") -> Toned:
    """A state's name, or a text about it, in that state's colour."""
    return Toned(next((tone for tone, words in _TONES.items() if word in words.split()), ""), text or word)


def printable(text: str) -> str:
    return _REORDERING.sub("\ufffd", one_line(text))


def line(*parts: str | Toned) -> None:
    """Joins them with spaces. Colour is added here, after the text is cleaned, and nowhere else."""
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    words = []
    for tone, text in (part if isinstance(part, Toned) else ("", part) for part in parts):
        if shown := printable(re.sub(r"[\t\r\n]+", " ", text)):
            words.append(f"\x1b[{_CODES[tone]}m{shown}\x1b[0m" if tone and in_colour else shown)
    print(*words)


def field(label: str, *parts: str | Toned) -> None:
    """On one line however long, so that a command or an address in it can be copied whole."""
    line(" ", Toned("faint", label.ljust(_LABEL_WIDTH)), *parts)


def paragraph(label: str, text: str) -> None:
    """A field that is wrapped to fit a terminal. In a pipe it stays one line, for grep."""
    pieces = [text]
    if sys.stdout.isatty():
        width = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST) - _LABEL_WIDTH - 4
        pieces = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    for number, piece in enumerate(pieces):
        field("" if number else label, piece)


def say(text: str) -> None:
    if text:
        print(printable(text), flush=True)


def complain(message: str) -> None:
    print("trimtab:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def print_json(document: object) -> None:
    """All but printable ASCII is escaped."""
    print(json.dumps(document, indent=2))


@contextlib.contextmanager
def reporting(as_json: bool) -> Iterator[dict[str, Any]]:
    """For a verb that talks as it works. With --json the talk goes to stderr, and what it put here is printed."""
    report: dict[str, Any] = {}
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        yield report
    if as_json:
        print_json(report)
