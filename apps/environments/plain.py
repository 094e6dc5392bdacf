"""JSON from a host, made fit to store."""

from typing import Any

from trimtab_agent.shared.text import storable
from trimtab_agent.shared.tree import MAX_DEPTH


def plain(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict | list | tuple) and depth >= MAX_DEPTH:
        return "(nested too deep)"
    if isinstance(value, dict):
        return {storable(key): plain(item, depth + 1) for key, item in value.items()}
    return [plain(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value
