"""Reads YAML into nodes. No tag ever builds an object."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from trimtab_agent.shared.manifest.limits import DEEPEST_NESTING, MOST_CHARACTERS, MOST_VALUES
from trimtab_agent.shared.manifest.nodes import Items, Node, Pairs, Scalar
from trimtab_agent.shared.manifest.problems import Problem, Problems
from trimtab_agent.shared.text import CURLY_QUOTES, ODD_SPACES, is_storable, lookalike

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# What YAML forbids, and the separators that it takes for line ends though editors do not.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_SLIPS = {
    f"^ *[\t{ODD_SPACES}]": "indent with plain spaces",
    "[:-]\xa0": "replace the no-break space with a plain one",
    f"[:-][{ODD_SPACES}]|[]}}\"'|>] *[{ODD_SPACES}]+ *$": "remove the invisible character here, or use a plain space",
    f"(?:[:,{{[]|^ *-) *[{CURLY_QUOTES}]": "replace the curly quotes with straight ones",
    "^```": "remove the Markdown fence",
}
# YAML takes each of these for part of an unquoted text, so a key, an item or a number silently becomes something else.
_LOOKALIKE = re.compile(
    rf"(?:\A|\n *)(?:-|[\w.-]{{1,256}}:)?[{ODD_SPACES}]|[{ODD_SPACES}]\Z|\A[{CURLY_QUOTES}](?=.*[{CURLY_QUOTES}]\Z)"
)


@dataclass
class Size:
    """Of a revision's manifests so far, with every alias written out."""

    values: int = 0
    characters: int = 0


def compose(text: str, problems: Problems, size: Size) -> Node:
    """Raises Problem where it cannot go on."""
    if found := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise Problem(line, r'there is a control character here; remove it, or write it like "\u001b" in double quotes')
    composer = _Composer(text, problems, size)
    try:
        return composer.document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_problem(error, text) from None
    finally:
        if composer.has_lookalike:  # the shape is then not the one meant, and its other faults would mislead
            problems.raise_any()


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> Problem:
    lines = text.rstrip("\n").split("\n")
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    # libyaml's words are fixed, but the pure parser quotes what it found.
    what = re.sub("['\"].*", "...", str(error.problem)) if _LOADER is yaml.SafeLoader else error.problem
    begun = error.context_mark.line + 1 if error.context_mark else line
    where = f" in what begins on line {begun}" if begun < line else ""
    for number in range(line, max(line - 2, 0), -1):  # the parser may notice only on the next line
        for slip, cure in _SLIPS.items():
            if re.search(slip, lines[number - 1]):
                return Problem(number, f"this is not valid YAML; {cure}")
    cure = "check the indentation, brackets and quotes"
    return Problem(line, f"this is not valid YAML ({what}{where}); {cure}")


class _Composer:
    """Works from events, as libyaml's own composer overflows the stack on deep nesting."""

    def __init__(self, text: str, problems: Problems, size: Size) -> None:
        self._next: Any = _LOADER(text).get_event
        self._text = text
        self._problems = problems
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}  # with its values, characters and height
        self._size, self._deepest = size, 0
        self.has_lookalike = False

    def document(self) -> Node:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            raise Problem(1, 'the manifest is empty; to manage nothing, write "resources: []"')
        root = self._node(self._next(), 0)
        self._next()
        while not isinstance(start := self._next(), yaml.StreamEndEvent):
            if getattr(self._next(), "value", None) != "":
                raise Problem(start.start_mark.line + 1, 'a second YAML document starts here; remove the "---"')
            self._next()
        return root

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if type(event) is yaml.AliasEvent:
            return self._alias(str(event.anchor), line, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._problems.add(line, 'YAML tags are not supported; put quotes around text that starts with "!"')
        build = self._scalar if type(event) is yaml.ScalarEvent else self._collection
        if event.anchor is None:
            return build(event, line, depth)
        values, characters, deepest = self._size.values, self._size.characters, self._deepest
        self._deepest = depth
        node = build(event, line, depth)
        values, characters = self._size.values - values, self._size.characters - characters
        self._anchors[event.anchor] = node, values, characters, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _alias(self, anchor: str, line: int, depth: int) -> Node:
        if anchor not in self._anchors:
            raise Problem(line, 'this alias has no finished anchor above it; quote text that starts with "*"')
        node, values, characters, height = self._anchors[anchor]
        self._grow(line, values, characters, depth + height)
        return node

    def _grow(self, line: int, values: int, characters: int, depth: int) -> None:
        self._size.values += values
        self._size.characters += characters
        if self._size.values > MOST_VALUES or self._size.characters > MOST_CHARACTERS:
            raise Problem(line, "the manifest is too large with its aliases written out; move content to files/")
        if depth > self._deepest:
            self._deepest = depth
            if depth > DEEPEST_NESTING:
                raise Problem(line, f"this is nested more than {DEEPEST_NESTING} levels deep; flatten it")

    def _scalar(self, event: Any, line: int, depth: int) -> Scalar:
        text, style = event.value, event.style
        self._grow(line, 1, len(text), depth)
        if style == '"' and not is_storable(text):
            self._problems.add(line, "this holds a NUL or a broken character; binary content belongs in files/")
        if not style and not text.isascii():
            self._refuse_lookalike(event.start_mark.index, event.end_mark.index, line)
        return Scalar(line, text, not style and not event.tag, event.start_mark.index, event.end_mark.index)

    def _refuse_lookalike(self, start: int, end: int, line: int) -> None:
        spelling = self._text[start:end]
        follows_key = self._text.endswith(": ", 0, start) and spelling[0].isalnum()  # so it cannot be a key itself
        if found := _LOOKALIKE.search(spelling, 1 if follows_key else 0):
            self.has_lookalike = True
            message = f"{lookalike(found[0])}, or put the text in quotes if it is meant"
            self._problems.add_unless_stored(line + spelling.count("\n", 0, found.end()), message)

    def _collection(self, event: Any, line: int, depth: int) -> Node:
        self._grow(line, 1, 0, depth)
        if type(event) is yaml.MappingStartEvent:
            return self._pairs(line, depth + 1)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._node(event, depth + 1))
        return Items(line, items)

    def _pairs(self, line: int, depth: int) -> Pairs:
        pairs = Pairs(line, {}, {})
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self._node(event, depth), self._node(self._next(), depth)
            if not isinstance(key, Scalar):
                self._problems.add(key.line, 'a key must be text; put quotes around text that starts with "{"')
            elif key.text in pairs.values:
                first = pairs.lines[key.text]
                self._problems.add(key.line, f"this {pairs.describe_key(key.text)} is also on line {first}; keep one")
            else:
                pairs.values[key.text] = value
                pairs.lines[key.text] = key.line
        if "<<" in pairs.values:
            self._merge(pairs, pairs.values.pop("<<"), pairs.lines.pop("<<"))
        return pairs

    def _merge(self, pairs: Pairs, merged: Node, line: int) -> None:
        for source in merged.items if isinstance(merged, Items) else [merged]:
            if isinstance(source, Pairs):
                pairs.values = source.values | pairs.values
                pairs.lines = source.lines | pairs.lines
            else:
                self._problems.add(line, '"<<" takes a mapping or a list of mappings, such as "<<: *defaults"')
