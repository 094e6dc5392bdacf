"""Turns bytes that a user wrote into a tree."""

import json
from typing import Any

from trimtab_agent.shared.hcl import parse_hcl
from trimtab_agent.shared.tree import MAX_DEPTH, BadInput, Entry, Table, Value, too_deep

MAX_DOCUMENT_BYTES = 512 * 1024


def too_large() -> BadInput:
    return BadInput(f"larger than the limit of {MAX_DOCUMENT_BYTES // 1024} KiB")


def decode(raw: bytes) -> str:
    if len(raw) > MAX_DOCUMENT_BYTES:
        raise too_large()
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput("not UTF-8 text; save it as UTF-8", line) from None


def parse_json(text: str) -> Table:
    try:
        document = json.loads(text, object_pairs_hook=_table, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        raise BadInput(f"not valid JSON: {error.msg} (column {error.colno})", error.lineno) from None
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise BadInput(f"not valid JSON: {error}") from None
    if not isinstance(document, Table):
        raise BadInput("expected a JSON object")
    _check_depth(document, 1)
    return document


def parse_json_or_hcl(text: str) -> Table:
    text = text.removeprefix("\ufeff")
    return parse_json(text) if text.lstrip().startswith("{") else parse_hcl(text)


def _table(pairs: list[tuple[str, Any]]) -> Table:
    return Table(tuple(Entry(key, value) for key, value in pairs))


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _check_depth(value: Value, depth: int) -> None:
    if isinstance(value, Table):
        value = [entry.value for entry in value.entries]
    if isinstance(value, list):
        if depth > MAX_DEPTH:
            raise too_deep()
        for item in value:
            _check_depth(item, depth + 1)
