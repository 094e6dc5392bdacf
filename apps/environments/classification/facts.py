"""Facts as rules and the search see them: dotted names, with text for values."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

LONGEST_NAME = 256
LONGEST_VALUE = 1024


def leaves(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each item of a list is a value of the list's name."""
    return sorted({(name, value[:LONGEST_VALUE]) for name, value in _walk(facts, "") if len(name) <= LONGEST_NAME})


def _walk(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _walk(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, name)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)
