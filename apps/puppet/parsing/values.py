"""A report's values, which may be of any type and size, made fit to store and show."""

import base64
import json
import re
from datetime import UTC, datetime
from typing import Any

from trimtab_agent.shared.text import one_line, storable

LONGEST_NAME, LONGEST_VALUE, LONGEST_MESSAGE = 250, 1000, 4000
_MOST_DEPTH = 8
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\(.)?|\r")
_CHECKSUM = re.compile(r"\{(?:md5|sha\d+)(?:lite)?\}[0-9a-f]{32,128}")
_SPACE_BEFORE_ZONE = re.compile(r" (?=[-+]\d\d:?\d\d$|Z$)")


def text(value: Any, longest: int = LONGEST_MESSAGE) -> str:
    if value is None or isinstance(value, list | dict):
        return ""
    whole = str(value)
    return storable(_TERMINAL_CODE.sub("", whole[:longest])) + ("…" if len(whole) > longest else "")


def line(value: Any, longest: int = LONGEST_NAME) -> str:
    return one_line(text(value, longest))


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def word(value: Any) -> str:
    """Old releases write a level or status as a Ruby symbol, such as :err."""
    return line(value, 32).removeprefix(":")


def moment(value: Any) -> float | None:
    """Seconds since 1970. Puppet has written both ISO 8601 and YAML's own form, with spaces."""
    try:
        parsed = datetime.fromisoformat(_SPACE_BEFORE_ZONE.sub("", line(value)))
        seconds = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if seconds >= 0 else None


def property_value(value: Any) -> Any:
    if isinstance(value, str):
        return _checksum_in(value) or text(value, LONGEST_VALUE)
    cleaned = _cleaned(value, 0)
    written = json.dumps(cleaned, ensure_ascii=False)
    return cleaned if len(written) <= LONGEST_VALUE else text(written, LONGEST_VALUE)


def _checksum_in(value: str) -> str:
    """A file's wanted content comes as the base64 of its checksum, with no tag to say so."""
    try:
        decoded = base64.b64decode(value, validate=True).decode() if len(value) < LONGEST_VALUE else ""
    except ValueError:
        return ""
    return decoded if _CHECKSUM.fullmatch(decoded) else ""


def _cleaned(value: Any, depth: int) -> Any:
    if isinstance(value, list | dict) and depth >= _MOST_DEPTH:
        return "(nested too deep)"
    if isinstance(value, dict):
        return {line(key): _cleaned(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    return text(value, LONGEST_VALUE) if isinstance(value, str) else value
