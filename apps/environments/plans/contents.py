"""The diff of two files' contents. It has no context lines, which would part hosts that get the same change."""

import difflib
import functools

from apps.environments.plans.sides import Side
from apps.environments.revisions.diffs import LARGEST_COMPARED
from trimtab_agent.shared.masking import Mask

MOST_LINES = 200
LONGEST_SHOWN = 500  # of a line or a value
MOST_MATCHED = 1000  # lines of each side; difflib's cost grows with their square, or worse
TOO_LARGE = "The content is not text, or too large to show."


class Contents:
    """Remembers texts and diffs, since most hosts share most files.

    Only the present side is masked. To mask the planned one would tell its author which of their guesses is a secret.
    """

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.diff = functools.lru_cache(maxsize=256)(functools.partial(_diff_of, mask))
        self.stored = functools.lru_cache(maxsize=256)(_stored_text)


def cut(text: str) -> str:
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}..."


def as_text(content: bytes) -> str | None:
    try:
        return content.decode() if len(content) <= LARGEST_COMPARED and b"\0" not in content else None
    except UnicodeDecodeError:
        return None


def _stored_text(side: Side, digest: str) -> str | None:
    return as_text(side.read(digest))


def _diff_of(mask: Mask, before: str, after: str) -> str:
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    start = _lines_alike(old, new)
    old, new = old[start:], new[start:]
    end = _lines_alike(old[::-1], new[::-1])
    old, new = old[: len(old) - end], new[: len(new) - end]
    if max(len(old), len(new)) > MOST_MATCHED:
        spans = [(0, len(old), 0, len(new))]
    else:
        spans = [each[1:] for each in difflib.SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal"]
    lines = []
    for old_from, old_to, new_from, new_to in spans:
        removed = mask("".join(old[old_from:old_to])).splitlines(keepends=True)
        lines += [f"@@ line {start + new_from + 1}", *(f"-{_shown(each)}" for each in removed)]
        lines += [f"+{_shown(each)}" for each in new[new_from:new_to]]
    more = len(lines) - MOST_LINES
    return "\n".join([*lines[:MOST_LINES], *([f"And {more} more lines."] if more > 0 else [])])


def _lines_alike(old: list[str], new: list[str]) -> int:
    """From the start."""
    shorter = min(len(old), len(new))
    return next((number for number in range(shorter) if old[number] != new[number]), shorter)


def _shown(line: str) -> str:
    if line.endswith("\r\n"):
        return f"{cut(line[:-2])} (CRLF)"
    return cut(line[:-1]) if line.endswith("\n") else f"{cut(line)} (no newline)"
