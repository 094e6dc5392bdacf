"""Consul's `filter` expressions: reading one against a schema, and testing a JSON value with it.

A schema is `str`, `int` or `bool`; `[item]` for a list; `{ANY_KEY: value}` for a map; or any other dict for an object.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from trimtab_agent.shared.patterns import Searches, compile_pattern
from trimtab_agent.shared.text import quoted
from trimtab_agent.shared.tree import MAX_DEPTH, BadInput

MAX_LENGTH = 4096
MAX_COMPARISONS = 64
MAX_PATTERNS = 8
ANY_KEY = "*"
Schema: TypeAlias = "type | list[Schema] | dict[str, Schema]"
T = TypeVar("T")

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})(?:\.[0-9]+)?")
_TEXT = re.compile(r'`[^`]*`|"(?:[^"\\]|\\.)*"')
# The closing quote is optional here. Otherwise each escaped quote in an unclosed text would start a scan to the end.
_TOKEN = re.compile(rf"{_WORD.pattern}|{_NUMBER.pattern}|{_TEXT.pattern}?|[=!]=|\S")
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass(frozen=True)
class _Comparison:
    steps: tuple[tuple[str, str], ...]  # ("field", name), ("key", name) or ("each", "")
    operator: str  # "==", "in", "matches" or "is empty"
    negated: bool
    operand: str | int | bool
    blank: object  # what a field that the answer leaves out stands for

    def matches(self, value: Any, searches: Searches) -> bool:
        """Through a list, one item that fits is enough, for `!=` and `not in` too."""
        return any(outcome != self.negated for outcome in self._outcomes(value, 0, searches))

    def _outcomes(self, value: Any, depth: int, searches: Searches) -> Iterator[bool]:
        if depth == len(self.steps):
            yield self._holds(value or self.blank, searches)
            return
        kind, name = self.steps[depth]
        if kind == "each":
            for item in value or ():
                yield from self._outcomes(item, depth + 1, searches)
        elif kind == "key" and name not in (value or ()):
            yield self.operator == "is empty"
        else:
            yield from self._outcomes((value or {}).get(name), depth + 1, searches)

    def _holds(self, found: Any, searches: Searches) -> bool:
        if self.operator == "matches":
            return searches.find(str(self.operand), found)
        if self.operator == "in":
            return self.operand in found
        return found == self.operand if self.operator == "==" else not found


@dataclass(frozen=True)
class _Not:
    part: "Filter"

    def matches(self, value: Any, searches: Searches) -> bool:
        return not self.part.matches(value, searches)


@dataclass(frozen=True)
class _Joined:
    word: str
    parts: tuple["Filter", ...]

    def matches(self, value: Any, searches: Searches) -> bool:
        return (all if self.word == "and" else any)(part.matches(value, searches) for part in self.parts)


Filter: TypeAlias = _Comparison | _Not | _Joined
EVERYTHING: Filter = _Joined("and", ())


def parse_filter(text: str, schema: Schema) -> Filter:
    if len(text) > MAX_LENGTH:
        raise _bad(f"longer than {MAX_LENGTH} characters")
    return _Parser(text, schema).whole() if text else EVERYTHING


def matching(wanted: Filter, entries: Iterable[T]) -> list[T]:
    """Raises BadInput if its patterns would take too long."""
    if wanted is EVERYTHING:
        return list(entries)
    searches = Searches()
    return [entry for entry in entries if wanted.matches(entry, searches)]


def _bad(problem: str) -> BadInput:
    return BadInput(f"filter: {problem}")


class _Parser:
    def __init__(self, text: str, schema: Schema) -> None:
        self._ahead = ["", *reversed(_TOKEN.findall(text))]  # the next token is last, and "" is the end
        self._schema = schema
        self._comparisons = self._patterns = 0

    def whole(self) -> Filter:
        expression = self._either(0)
        if self._ahead[-1]:
            raise self._expected('"and", "or" or the end')
        return expression

    def _either(self, depth: int) -> Filter:
        return self._joined("or", lambda: self._joined("and", lambda: self._term(depth)))

    def _joined(self, word: str, read_part: Callable[[], Filter]) -> Filter:
        parts = [read_part()]
        while self._skip(word):
            parts.append(read_part())
        return parts[0] if len(parts) == 1 else _Joined(word, tuple(parts))

    def _term(self, depth: int) -> Filter:
        if depth > MAX_DEPTH:
            raise _bad(f"nested more than {MAX_DEPTH} levels deep")
        if self._skip("not"):
            return _Not(self._term(depth + 1))
        if not self._skip("("):
            return self._comparison()
        inner = self._either(depth + 1)
        self._require(")")
        return inner

    def _comparison(self) -> Filter:
        self._comparisons += 1
        if self._comparisons > MAX_COMPARISONS:
            raise _bad(f"more than {MAX_COMPARISONS} comparisons")
        is_selector = bool(_WORD.fullmatch(self._ahead[-1]))
        left = self._operand()
        negated = self._skip("not")
        if self._skip("in"):
            return _compare(self._schema, self._selector(), "in", negated, ".".join(left))
        if not is_selector:
            raise self._expected('"in" after a value')
        if self._skip("contains"):
            return _compare(self._schema, left, "in", negated, ".".join(self._operand()))
        if self._skip("matches"):
            return _compare(self._schema, left, "matches", negated, self._pattern())
        if not negated and self._skip("is"):
            negated = self._skip("not")
            self._require("empty")
            return _compare(self._schema, left, "is empty", negated, "")
        if not negated and self._ahead[-1] in ("==", "!="):
            negated = self._ahead.pop() == "!="
            return _compare(self._schema, left, "==", negated, ".".join(self._operand()))
        raise self._expected("an operator")

    def _pattern(self) -> str:
        """Only its text is kept, since parsed filters are cached and a compiled pattern can be large."""
        self._patterns += 1
        if self._patterns > MAX_PATTERNS:
            raise _bad(f'more than {MAX_PATTERNS} patterns; join some with "|"')
        pattern = ".".join(self._operand())
        compile_pattern(pattern)
        return pattern

    def _operand(self) -> list[str]:
        """A bare word reads the same as a selector and as a value."""
        if _WORD.fullmatch(self._ahead[-1]):
            return self._selector()
        return [self._ahead.pop() if _NUMBER.fullmatch(self._ahead[-1]) else self._text("a selector or a value")]

    def _selector(self) -> list[str]:
        names = [self._word()]
        while self._ahead[-1] in (".", "["):
            if self._ahead.pop() == ".":
                names.append(self._word())
            else:
                names.append(self._text("a key in quotes"))
                self._require("]")
        return names

    def _word(self) -> str:
        if not _WORD.fullmatch(self._ahead[-1]):
            raise self._expected("a name")
        return self._ahead.pop()

    def _text(self, what: str) -> str:
        token = self._ahead[-1]
        if not _TEXT.fullmatch(token):
            raise self._expected(what)
        self._ahead.pop()
        try:
            return token[1:-1] if token[0] == "`" else json.loads(token, strict=False)
        except ValueError:
            raise _bad(f"{quoted(token[1:-1])} holds an unknown escape") from None

    def _skip(self, token: str) -> bool:
        return self._ahead[-1] == token and bool(self._ahead.pop())

    def _require(self, token: str) -> None:
        if not self._skip(token):
            raise self._expected(quoted(token))

    def _expected(self, what: str) -> BadInput:
        return _bad(f"expected {what}, but found {quoted(self._ahead[-1]) if self._ahead[-1] else 'the end'}")


def _compare(schema: Schema, names: list[str], operator: str, negated: bool, text: str) -> _Comparison:
    selector = quoted(".".join(names))
    steps = []
    for name in names:
        if isinstance(schema, list):
            steps.append(("each", ""))
            schema = schema[0]
        if not isinstance(schema, dict) or not (ANY_KEY in schema or name in schema):
            raise _bad(f"the selector {selector} is unknown")
        steps.append(("key" if ANY_KEY in schema else "field", name))
        schema = schema[ANY_KEY if ANY_KEY in schema else name]
    if operator not in _operators_of(schema):
        raise _bad(f"{quoted(operator)} cannot be used with {selector}")
    blank = schema() if isinstance(schema, type) else ()
    return _Comparison(tuple(steps), operator, negated, _typed(text, schema, selector), blank)


def _operators_of(schema: Schema) -> tuple[str, ...]:
    if isinstance(schema, list):
        return ("in", "is empty") if schema == [str] else ("is empty",)
    if isinstance(schema, dict):
        return ("in", "is empty") if ANY_KEY in schema else ()
    return ("==", "in", "matches") if schema is str else ("==",)


def _typed(text: str, schema: Schema, selector: str) -> str | int | bool:
    try:
        return _FLAGS[text.lower()] if schema is bool else int(text) if schema is int else text
    except (KeyError, ValueError):
        wanted = "true or false" if schema is bool else "a whole number"
        raise _bad(f"{selector} is {wanted}, which {quoted(text)} is not") from None
