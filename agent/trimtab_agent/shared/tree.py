"""The tree that JSON and HCL documents are both read into."""

from dataclasses import dataclass
from typing import TypeAlias

MAX_DEPTH = 16


class BadInput(ValueError):
    """Input that cannot be used. The message names the field or the line."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)


@dataclass(frozen=True)
class Entry:
    key: str
    value: "Value"
    line: int | None = None


@dataclass(frozen=True)
class Table:
    """Keys in their written order, repeats included: dropping a repeated `deny` block would widen a policy."""

    entries: tuple[Entry, ...] = ()


Value: TypeAlias = "str | int | float | bool | list[Value] | Table | None"


def too_deep(line: int | None = None) -> BadInput:
    return BadInput(f"nested more than {MAX_DEPTH} levels deep", line)
