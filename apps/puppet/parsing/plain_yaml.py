"""YAML as plain values. It is built from the parser's events, so there is no constructor for a tag to call."""

import base64
import re
from dataclasses import dataclass
from typing import Any

import yaml

MOST_VALUES = 3_000_000  # more than 32 MiB of unchanged resources has, and Puppet writes nothing denser
MOST_CHARACTERS = 64 * 2**20
MOST_DEPTH = 40
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,30}(?:e[-+][0-9]{1,2})?)?")
_BINARY = ("!binary", "tag:yaml.org,2002:binary")  # Ruby writes the first
_SHARED_LENGTH = 40  # keys and tags repeat in every resource, so short texts are kept once
_MOST_SHARED = 10_000


class Unreadable(Exception):
    """Says why. Viewers see that, so it never quotes the body."""


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not come, and the totals when it began."""

    items: list[Any]
    anchor: str | None
    values: int
    characters: int


def load(body: bytes) -> Any:
    try:
        return _build(yaml.CSafeLoader(body))
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Unreadable(f"It is not valid YAML{line}: {error.problem}.") from None
    except (yaml.YAMLError, UnicodeError):
        raise Unreadable("It is not YAML: it holds control characters, or bytes that are not UTF-8.") from None


def _build(parser: Any) -> Any:
    """An alias shares its anchor's value, but counts as all that it stands for, since a reader would walk that."""
    anchors: dict[str, tuple[Any, int, int]] = {}
    shared: dict[str, Any] = {}
    stack = [_Open([], None, 0, 0)]
    values = characters = 0
    for event in iter(parser.get_event, None):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = _scalar(event, shared)
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchors[event.anchor] = value, 1, len(event.value)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(stack) > MOST_DEPTH:
                raise Unreadable(f"It is nested more than {MOST_DEPTH} deep.")
            stack.append(_Open([], event.anchor, values, characters))
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            ended, values = stack.pop(), values + 1
            value = _mapping(ended.items) if kind is yaml.MappingEndEvent else ended.items
            if ended.anchor:
                anchors[ended.anchor] = value, values - ended.values, characters - ended.characters
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise Unreadable(f"The alias on line {event.start_mark.line + 1} names nothing that ends before it.")
            value, more_values, more_characters = anchors[event.anchor]
            values, characters = values + more_values, characters + more_characters
        elif kind is yaml.DocumentStartEvent and stack[0].items:
            raise Unreadable("It holds more than one YAML document.")
        else:
            continue
        if values > MOST_VALUES or characters > MOST_CHARACTERS:
            most = f"{MOST_VALUES:,} values" if values > MOST_VALUES else f"{MOST_CHARACTERS // 2**20} MiB of text"
            raise Unreadable(f"With its aliases expanded, it holds more than {most}.")
        stack[-1].items.append(value)
    return stack[0].items[0] if stack[0].items else None


def _scalar(event: Any, shared: dict[str, Any]) -> Any:
    text = event.value
    if event.tag in _BINARY:
        return _decoded(text)
    if event.style or event.tag or len(text) > _SHARED_LENGTH:
        return text
    if text in shared:
        return shared[text]
    number = _NUMBER.fullmatch(text)
    value = (float(text) if number[1] else int(text)) if number else _WORDS.get(text, text)
    if len(shared) < _MOST_SHARED:
        shared[text] = value
    return value


def _decoded(text: str) -> str:
    try:
        return base64.b64decode(text).decode(errors="replace")
    except ValueError:
        return text


def _mapping(items: list[Any]) -> dict[str, Any]:
    pairs = zip(items[::2], items[1::2], strict=True)
    return {key if type(key) is str else _key(key): value for key, value in pairs}


def _key(key: Any) -> str:
    return "(a nested key)" if isinstance(key, list | dict) else str(key)
