"""Plain JSON from nodes, by YAML 1.2's core rules. A number that would lose its spelling stays text."""

import re
from typing import Any

from trimtab_agent.shared.manifest.nodes import Items, Node, Pairs, Scalar

_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


def plain_json(node: Node) -> Any:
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
