"""A reader for HCL 1, the dialect of Consul's policies and service files.

The HCL libraries on PyPI either drop repeated blocks or reject this dialect.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trimtab_agent.shared.text import lookalike, one_line
from trimtab_agent.shared.tree import MAX_DEPTH, BadInput, Entry, Table, Value, too_deep

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#[^\n]*|//[^\n]*|/\*.*?\*/)
      | (?P<string>"(?:\$\{[^{}\n]*\}|[^"\\\n]|\\[^\n])*+")
      | (?P<heredoc><<-?(?P<marker>\w+)\n(?:[^\n]*\n)*?[ \t]*(?P=marker)[ \t]*(?=\n|\Z))
      | (?P<number>-?(?:0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}(?:\.[0-9]{0,20})?(?:[eE][-+]?[0-9]{1,2})?)(?![\w.]))
      | (?P<word>[\w][\w.-]*)
      | (?P<mark>[{}\[\]=,])""",
    re.VERBOSE | re.DOTALL,
)
# HCL leaves what is inside ${...} as it is written.
_ESCAPE = re.compile(
    r"""\$\{[^{}]*\}
      | (?P<bytes>(?:\\x[0-9a-fA-F]{2}|\\[0-3][0-7]{2})+)
      | \\(?P<code>u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)""",
    re.VERBOSE,
)
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_SLIPS = {
    '"': "a string is never closed; add its closing quote",
    "/*": 'a comment is never closed; add "*/"',
    "<<": "a heredoc is never closed; put nothing after its opening word, and end it with that word on a line alone",
    "'": "there is a single quote here; use double ones",
    ":": 'there is a ":" here; write key = value, with text in double quotes',
    ";": 'there is a ";" here; remove it, or start a comment with "#"',
    "```": "remove the Markdown fence",
}


class _Token(NamedTuple):
    kind: str
    text: str
    line: int

    def unexpected(self, wanted: str) -> BadInput:
        # Never the text of a word or string: it may be a token's secret.
        found = {"end": "the end of the text", "mark": f"'{self.text}'"}.get(self.kind, f"a {self.kind}")
        return BadInput(f"expected {wanted}, found {found}", self.line)


def parse_hcl(text: str) -> Table:
    return _Parser(re.sub("\r\n?", "\n", text)).table(opened_on=None, depth=1)


def _tokens(text: str) -> Iterator[_Token]:
    position, line = 0, 1
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            cause = next((cause for start, cause in _SLIPS.items() if text.startswith(start, position)), "")
            other = f"unexpected character {text[position]!r}; text goes in double quotes"
            raise BadInput(cause or lookalike(text[position]) or other, line)
        if match.lastgroup != "skip":
            yield _Token(str(match.lastgroup), match.group(), line)
        line += match.group().count("\n")
        position = match.end()
    while True:
        yield _Token("end", "", line)


def _unquote(token: _Token) -> str:
    def decode(match: re.Match[str]) -> str:
        if match["bytes"]:
            codes = match["bytes"].split("\\")[1:]
            raw = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in codes)
            return raw.decode(errors="surrogateescape")  # which Fields refuses, by the field's name
        if not (code := match["code"]):
            return match[0]
        if len(code) > 1:
            return chr(int(code[1:], 16))
        if code not in _ESCAPED:
            raise BadInput(f"unknown escape \\{one_line(code)} in a string; write the backslash twice", token.line)
        return _ESCAPED[code]

    return _ESCAPE.sub(decode, token.text[1:-1])


def _heredoc(token: _Token) -> str:
    """`<<-` takes the closing word's indentation off each line, if all have it."""
    opening, *lines, closing = token.text.split("\n")
    indent = closing.removesuffix(closing.lstrip())
    if opening.startswith("<<-") and all(line.startswith(indent) for line in lines):
        lines = [line.removeprefix(indent) for line in lines]
    return "".join(line + "\n" for line in lines)


def _number(token: _Token) -> int | float:
    if re.fullmatch("-?0[0-9]+", token.text):
        raise BadInput("a number starts with 0, which HCL takes for octal; drop the 0", token.line)
    return int(token.text, 0) if re.fullmatch("-?([0-9]+|0[xX].*)", token.text) else float(token.text)


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = next(self._tokens)

    def _take(self) -> _Token:
        token, self._next = self._next, next(self._tokens)
        return token

    def _skip(self, mark: str) -> bool:
        found = self._next.kind == "mark" and self._next.text == mark
        if found:
            self._take()
        return found

    def table(self, opened_on: int | None, depth: int) -> Table:
        entries = []
        while not (opened_on and self._skip("}")):
            if self._next.kind == "end":
                if opened_on:
                    raise BadInput("this '{' is never closed", opened_on)
                break
            entries.append(self._entry(depth))
            self._skip(",")
        return Table(tuple(entries))

    def _entry(self, depth: int) -> Entry:
        """`key = value`, or `key "label" { ... }`, where each label is one more level of table."""
        token = self._take()
        if depth > MAX_DEPTH:
            raise too_deep(token.line)
        if token.text == "{" and depth == 1:
            raise BadInput("expected a key, found '{'; if this is JSON, remove the comment above it", token.line)
        if token.kind not in ("word", "string"):
            raise token.unexpected("a key")
        key = _unquote(token) if token.kind == "string" else token.text
        if self._skip("=") or self._next.text == "{":
            return Entry(key, self._value(depth), token.line)
        if self._next.kind in ("word", "string") and self._next.line == token.line:
            return Entry(key, Table((self._entry(depth + 1),)), token.line)
        raise BadInput("expected '=' or '{' after the key", token.line)

    def _value(self, depth: int) -> Value:
        token = self._take()
        if depth > MAX_DEPTH:
            raise too_deep(token.line)
        match token.kind, token.text:
            case "string", _:
                return _unquote(token)
            case "heredoc", _:
                return _heredoc(token)
            case "number", _:
                return _number(token)
            case "word", "true" | "false":
                return token.text == "true"
            case "word", word if word.lower() in ("true", "false", "null"):
                raise BadInput("write true or false in lower case; for no value, leave the key out", token.line)
            case "mark", "{":
                return self.table(token.line, depth + 1)
            case "mark", "[":
                return self._list(depth + 1)
        raise token.unexpected("a value (text goes in double quotes)")

    def _list(self, depth: int) -> list[Value]:
        items = []
        while not self._skip("]"):
            items.append(self._value(depth))
            if not self._skip(",") and self._next.text != "]":
                raise self._next.unexpected("',' or ']'")
        return items
