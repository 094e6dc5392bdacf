"""Makes events that the server will accept, whatever the host held."""

from dataclasses import dataclass
from typing import Any

import msgspec

from trimtab_agent.shared.runs import LONGEST_DIFF, Event
from trimtab_agent.shared.text import MAX_NAME, MAX_OUTPUT_BYTES, clip_output, storable

LARGEST_DIFFED = 256 * 1024
MOST_DIFFED_LINES = 5000  # difflib's time can grow with the square of this
_CUT = "\n[cut short]\n"


@dataclass
class Change:
    property: str
    label: str = ""
    before: Any = None
    after: Any = None
    diff: str = ""
    message: str = ""


def event(kind: str, path: str, origin: str, status: str, change: Change) -> Event:
    return Event(
        type=storable(kind[:MAX_NAME]),
        path=clip_output(path),
        property=storable(change.property[:MAX_NAME]),
        status=status,
        change=change.label,
        before=_bounded(change.before),
        after=_bounded(change.after),
        diff=change.diff,
        message=clip_output(change.message),
        origin=clip_output(origin),
    )


def _bounded(value: Any) -> Any:
    if isinstance(value, str):
        return clip_output(value)
    text = msgspec.json.encode(value).decode()
    return clip_output(text) if len(text) > MAX_OUTPUT_BYTES or "\\u0000" in text else value


def describe_content(change: Change, old: bytes, new: bytes) -> None:
    """Gives the change a diff, or says why it has none."""
    import difflib  # most runs change nothing

    if any(len(each) > LARGEST_DIFFED or each.count(b"\n") > MOST_DIFFED_LINES for each in (old, new)):
        change.message = "The content differs, and is too large for a diff."
        return
    before, after = _lines(old), _lines(new)
    if before is None or after is None:
        change.message = "Binary content differs."
        return
    lines = difflib.unified_diff(before, after, "before", "after")
    diff = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    change.diff = diff if len(diff) <= LONGEST_DIFF else diff[: LONGEST_DIFF - len(_CUT)] + _CUT


def _lines(content: bytes) -> list[str] | None:
    try:
        *whole, last = content.decode().split("\n")
    except UnicodeDecodeError:
        return None
    return None if b"\0" in content else [f"{line}\n" for line in whole] + ([last] if last else [])
