"""The nodes of a YAML document. They keep each scalar's spelling and place."""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec

from trimtab_agent.shared.text import quoted

_WORD = re.compile(r"[\w -]{1,40}")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


class Scalar(msgspec.Struct, gc=False):
    line: int
    text: str
    plain: bool  # written without quotes
    start: int
    end: int

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


class Items(msgspec.Struct, gc=False):
    line: int
    items: list["Node"]


class Pairs(msgspec.Struct, gc=False):
    line: int
    values: dict[str, "Node"]
    lines: dict[str, int]  # of the keys

    def describe_key(self, key: str) -> str:
        """A stray comma or a lost indent turns content into a key, so only what looks like a key is quoted."""
        value = self.values[key]
        is_bare = isinstance(value, Scalar) and value.plain and not value.text
        return f"key {quoted(key)}" if _WORD.fullmatch(key) and not is_bare else "key"


Node: TypeAlias = Scalar | Items | Pairs


def scalars_in(node: Node) -> Iterator[Scalar]:
    """The values, not the keys."""
    if isinstance(node, Scalar):
        yield node
    else:
        for child in node.items if isinstance(node, Items) else node.values.values():
            yield from scalars_in(child)


def plain_json(node: Node) -> Any:
    """By YAML 1.2's core rules. A number that would lose its spelling stays text."""
    if isinstance(node, Items):
        return [plain_json(item) for item in node.items]
    if isinstance(node, Pairs):
        return {key: plain_json(value) for key, value in node.values.items()}
    return scalar_value(node)


def scalar_value(node: Scalar) -> str | int | float | bool | None:
    text = node.text
    if not node.plain:
        return text
    if node.is_null:
        return None
    if _WHOLE.fullmatch(text) and abs(int(text)) < 2**63:
        return int(text)
    if _FRACTION.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    return _BOOLEANS.get(text, text)
