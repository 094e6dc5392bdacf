"""The diff of two files' contents. It has no context lines, which would part hosts that get the same change."""

import difflib

from apps.environments.revisions.diffs import LARGEST_COMPARED

MOST_LINES = 200
MOST_MATCHED = 1000  # lines of each side; difflib's cost grows with their square, or worse
TOO_LARGE = "The content is not text, or too large to show."


def as_text(content: bytes) -> str | None:
    try:
        return content.decode() if len(content) <= LARGEST_COMPARED and b"\0" not in content else None
    except UnicodeDecodeError:
        return None


def diff_of(before: str, after: str) -> str:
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
        lines += [f"@@ line {start + new_from + 1}", *(f"-{_shown(each)}" for each in old[old_from:old_to])]
        lines += [f"+{_shown(each)}" for each in new[new_from:new_to]]
    more = len(lines) - MOST_LINES
    return "\n".join([*lines[:MOST_LINES], *([f"And {more} more lines."] if more > 0 else [])])


def _lines_alike(old: list[str], new: list[str]) -> int:
    """From the start."""
    shorter = min(len(old), len(new))
    return next((number for number in range(shorter) if old[number] != new[number]), shorter)


def _shown(line: str) -> str:
    if line.endswith("\r\n"):
        return f"{line[:-2]} (CRLF)"
    return line[:-1] if line.endswith("\n") else f"{line} (no newline)"
