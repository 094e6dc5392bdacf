"""Turns bytes that a user wrote into a tree."""

import json
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from trimtab_agent.shared.hcl import parse_hcl
from trimtab_agent.shared.text import lookalike, quoted
from trimtab_agent.shared.tree import MAX_DEPTH, BadInput, Entry, Table, Value, too_deep

MAX_DOCUMENT_BYTES = 512 * 1024
_NOT_UTF_8 = "not UTF-8 text; save it as UTF-8"
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"(?P<colon>\s*+:)?')
# By the start of Python's own message.
_JSON_TEXT_FAULTS = {
    "Unterminated string": "text is never closed; add its closing quote",
    "Invalid control": r"text holds a tab or a line break; close its quotes, or write \t or \n",
    "Invalid \\": "a backslash in text starts no known escape; write it twice",
}
_JSON_GRAMMAR_FAULTS = {
    "Expecting property name": "a key must be in double quotes",
    "Expecting ':'": 'a key must be followed by ":"',
    "Expecting ','": "a comma, a quote or a closing bracket is missing before this",
    "Extra data": 'the object has already ended; remove the "}" too many, or what follows it',
}
# By what stands where the reading stopped.
_JSON_SLIPS = {
    r"//|/\*|#": "there is a comment here, and JSON has none; remove it",
    r",\s*[]}]": "a comma follows the last item; remove it",
    "'": "there is a single quote here; use double ones",
    r"(True|False|None|TRUE|FALSE|NULL)\b": "write true, false and null in lower case",
    "```": "remove the Markdown fence",
    r"\Z": "the text ends too early; close every bracket, or see whether it was cut off",
    r"(?<=[-:,\[\s]0)[0-9]": "a number starts with 0; drop the 0, or put it in double quotes",
}


def too_large() -> BadInput:
    return BadInput(f"larger than the limit of {MAX_DOCUMENT_BYTES // 1024} KiB")


def decode(raw: bytes) -> str:
    if len(raw) > MAX_DOCUMENT_BYTES:
        raise too_large()
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(_NOT_UTF_8, line) from None
    if "\0" in text:  # as UTF-16 has, or a file that a crash left
        raise BadInput(_NOT_UTF_8, text.count("\n", 0, text.index("\0")) + 1)
    return text


def parse_json(text: str) -> Table:
    try:
        document = json.loads(text, object_pairs_hook=_table, parse_constant=partial(_refuse_constant, text))
    except json.JSONDecodeError as error:
        raise _json_fault(error) from None
    except RecursionError:
        raise too_deep() from None
    except BadInput:
        raise
    except ValueError:
        raise BadInput("a number has too many digits; put it in double quotes") from None
    if not isinstance(document, Table):
        raise BadInput('expected a JSON object, which starts with "{"')
    _check_depth(document, 1)
    return _with_lines(document, _key_lines(text)) if "\n" in text.strip() else document


def load_json(text: str) -> dict[str, Any]:
    """As plain values, for an object whose keys are the user's own."""
    return _plain(parse_json(text.removeprefix("\ufeff")))


def parse_json_or_hcl(text: str) -> Table:
    text = text.removeprefix("\ufeff")
    return parse_json(text) if text.lstrip().startswith("{") else parse_hcl(text)


def _key_lines(text: str) -> Iterator[int]:
    """The line of each key of valid JSON, which Python's reader does not give."""
    line, position = 1, 0
    for string in _JSON_STRING.finditer(text):
        if string["colon"]:
            line += text.count("\n", position, string.start())
            position = string.start()
            yield line


def _with_lines(value: Any, lines: Iterator[int]) -> Any:
    if isinstance(value, Table):
        return Table(
            tuple(Entry(each.key, line=next(lines), value=_with_lines(each.value, lines)) for each in value.entries)
        )
    return [_with_lines(item, lines) for item in value] if isinstance(value, list) else value


def _json_fault(error: json.JSONDecodeError) -> BadInput:
    text, at = error.doc, error.pos
    before = text[:at].rstrip()
    if before.endswith(",") and text.startswith(("}", "]"), at):
        at = len(before) - 1
    slips = (cause for slip, cause in _JSON_SLIPS.items() if re.compile(slip).match(text, at))
    cause = _by_start(error.msg, _JSON_TEXT_FAULTS) or lookalike(text[at : at + 1])
    if not cause and not text.strip():
        cause = "it is empty; write {} for nothing"
    cause = cause or next(slips, "") or _by_start(error.msg, _JSON_GRAMMAR_FAULTS)
    if not cause:
        cause = "a value is missing, or is text without double quotes" if before else 'it must start with "{"'
    column = at - text.rfind("\n", 0, at)
    return BadInput(f"not valid JSON at column {column}: {cause}", text.count("\n", 0, at) + 1)


def _by_start(message: str, causes: dict[str, str]) -> str:
    return next((cause for start, cause in causes.items() if message.startswith(start)), "")


def _plain(value: Value) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput("a number is too large; put it in double quotes")
    if not isinstance(value, Table):
        return [_plain(item) for item in value] if isinstance(value, list) else value
    plain = {}
    for entry in value.entries:
        if entry.key in plain:
            raise BadInput(f"{quoted(entry.key)} is given twice; keep one", entry.line)
        plain[entry.key] = _plain(entry.value)
    return plain


def _table(pairs: list[tuple[str, Any]]) -> Table:
    return Table(tuple(Entry(key, value) for key, value in pairs))


def _refuse_constant(text: str, name: str) -> None:
    first = next(each for each in re.finditer(f"{_JSON_STRING.pattern}|{name}", text) if each[0] == name)
    line = text.count("\n", 0, first.start()) + 1
    raise BadInput(f"not valid JSON: {name} is not a number; put it in double quotes", line)


def _check_depth(value: Value, depth: int) -> None:
    if isinstance(value, Table):
        value = [entry.value for entry in value.entries]
    if isinstance(value, list):
        if depth > MAX_DEPTH:
            raise too_deep()
        for item in value:
            _check_depth(item, depth + 1)
