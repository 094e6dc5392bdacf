"""Takes secrets' values out of what a host reports. The agent does so first, and the server again."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from trimtab_agent.shared.runs import Event

MASK = "***"
SHORTEST_PART = 4  # anything shorter is inside too many words
_MAY_BE_CUT = 400  # output is cut at 2000 bytes or more, which is about 500 characters or more
_BROKEN_EDGE = "\ufffd \t\r"
_PIECE = 2 * SHORTEST_PART  # of base64
_LONG_BASE64 = re.compile(r"[A-Za-z0-9+/]{32}")
_BREAKS = (re.compile(r"\s|\\[rn]"), re.compile(r"(?:^|\n)[-+]|\s"))  # in output, and in a diff
PLUGIN_ERROR = re.compile(r"(plugins/[^\s:]+\.py(?::\d+)?: (?!SyntaxError)\w+):\s")
PLUGIN_FAULT = re.compile(r"plugins/[^\s:]+\.py:")  # of any kind, so its stderr may follow
_CREDENTIAL = re.compile(
    r"""
      (?P<user>://[^/\s:@]*:)[^/\s]+(?=@)
    | (?P<name>
          (?<![\w-])--?[\w-]{0,40}(?:password|passwd|pass|secret|token|key)(?:=|\ +|['"],\ ['"])
        | (?:password|passwd|secret|token|key)=
      )
      (?:(?<=')[^']*|(?<=")[^"]*|'[^']*'|"[^"]*"|[^\s'"]+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PROBE_OUTCOME = re.compile(r"(?:HTTP \S+|(?:TCP|UDP) connect|gRPC check|HTTP/2 ping|Run) \S+: (\d{3}\b|[^\n]{1,100})")
_WITHHELD = "The rest is withheld, as the service is sensitive."


class Mask:
    def __init__(self, values: Iterable[str] = ()) -> None:
        values = {value.strip() for value in values} - {""}
        parts = {part for value in values for part in (value, *_lines(value)) if len(part) >= SHORTEST_PART}
        self._forms = {form for part in parts for form in _spellings(part)}
        self._forms |= {form for value in values & parts for form in _in_base64(value)}
        self._parts = parts
        self._words = [re.compile(rf"(?<!\w){re.escape(value)}(?!\w)") for value in values - parts]

    def __bool__(self) -> bool:
        return bool(self._forms or self._words)

    def __call__(self, text: str) -> str:
        """Finds every place first: to mask one secret could break up another that overlaps it."""
        pieces: list[str] = []
        position = 0
        for start, end in sorted(self._spans(text)) if text else ():
            if start > position or not pieces:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def within(self, value: Any) -> Any:
        """Of plain JSON."""
        if isinstance(value, dict):
            return {self(key): self.within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.within(item) for item in value]
        if isinstance(value, str):
            return self(value)
        return MASK if type(value) in (int, float) and self(str(value)) == MASK else value

    def message(self, text: str) -> str:
        """A plugin's exception often quotes a command line, whose password may not be among the secrets."""
        text = self(text)
        if not PLUGIN_FAULT.match(text):
            return text
        return _CREDENTIAL.sub(lambda found: (found["user"] or found["name"]) + MASK, text)

    def event(self, event: Event) -> Event:
        before, after = self.within(event.before), self.within(event.after)
        return replace(event, before=before, after=after, diff=self(event.diff), message=self.message(event.message))

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for form in self._forms:
            start = text.find(form)
            while start >= 0:
                yield start, start + len(form)
                start = text.find(form, start + len(form))
        for word in self._words:
            yield from (found.span() for found in word.finditer(text))
        if len(text) >= _MAY_BE_CUT:
            yield from self._cut_spans(text)
        if self._parts and _LONG_BASE64.search(text):
            yield from self._wrapped_spans(text)

    @cached_property
    def _pieces(self) -> set[str]:
        forms = (form for part in self._parts for form in _in_base64(part))
        return {form[at : at + _PIECE] for form in forms for at in (*range(0, len(form), _PIECE), len(form) - _PIECE)}

    def _wrapped_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Base64 comes in lines of any width, and may be cut anywhere, so it is found piece by piece."""
        pieces = self._pieces
        for breaks in _BREAKS:
            skipped = {at for found in breaks.finditer(text) for at in range(*found.span())}
            places, joined = [at for at in range(len(text)) if at not in skipped], breaks.sub("", text)
            for at in range(len(joined) - _PIECE + 1):
                if joined[at : at + _PIECE] in pieces:
                    yield places[at], places[at + _PIECE - 1] + 1

    def _cut_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """What is left of a secret at a cut. One line of Trimtab's own may stand before or after the output."""
        for start in {0, text.find("\n") + 1}:
            rest = text[start:].lstrip(_BROKEN_EDGE)
            if length := max((_overlap(form, rest) for form in self._forms), default=0):
                yield len(text) - len(rest), len(text) - len(rest) + length
        for end in {len(text), max(text.rstrip("\n").rfind("\n"), 0)}:
            rest = text[:end].rstrip(_BROKEN_EDGE)
            if length := max((_overlap(rest[-len(form) :], form) for form in self._forms), default=0):
                yield len(rest) - length, len(rest)


def holds(text: str, value: str) -> bool:
    """Whether whoever has the text has the whole value, perhaps indented or escaped."""
    return any(form in text for form in _spellings(value.strip())) or all(line in text for line in _lines(value))


def outcome_only(check_type: str, output: str) -> str:
    """For a check of a sensitive service: what it probes is secret, and an answer may repeat that."""
    if not output or check_type in ("ttl", "maintenance") or output.endswith(_WITHHELD):
        return output
    found = _PROBE_OUTCOME.match(output) if check_type != "script" else None
    outcome = f"{check_type.upper()} check: {found[1]}." if found else f"The {check_type} check has output."
    return output if output.startswith(("No recent result: ", "Not run: ")) else f"{outcome} {_WITHHELD}"


def _lines(value: str) -> list[str]:
    return [line.strip() for line in value.splitlines()]


def _spellings(part: str) -> set[str]:
    """As it stands in JSON, Jinja's JSON, a Python error, a shell line, HTML and a URL."""
    as_json, in_python = json.dumps(part)[1:-1], _in_python(part)
    return {
        part,
        as_json,
        json.dumps(part, ensure_ascii=False)[1:-1],
        re.sub("[<>&']", lambda found: f"\\u{ord(found[0]):04x}", as_json),
        *in_python,
        *(again for once in in_python for again in (*_in_python(once), json.dumps(once)[1:-1])),
        part.replace("'", "'\"'\"'"),
        html.escape(part),
        html.escape(part).replace("&quot;", "&#34;").replace("&#x27;", "&#39;"),
        quote(part),
        quote(part, safe=""),
        quote_plus(part),
    }


def _in_python(part: str) -> set[str]:
    """Whether a ' is escaped depends on the rest of the string."""
    escaped = {repr(part + '"')[1:-2], ascii(part + '"')[1:-2], repr(part.encode() + b'"')[2:-2]}
    alone = {repr(part)[1:-1], ascii(part)[1:-1], repr(part.encode())[2:-1]}
    return escaped | alone | {part.encode("ascii", "backslashreplace").decode()}


def _in_base64(value: str) -> Iterator[str]:
    """At each offset in a longer text, as in a Basic header, without the characters that its neighbours affect."""
    for offset, skipped in enumerate((0, 2, 3)):
        data = bytes(offset) + value.encode()
        if len(form := base64.b64encode(data).decode()[skipped : len(data) * 4 // 3]) >= _PIECE:
            yield form


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` that `right` starts with, if that is long enough to tell."""
    if len(right) < SHORTEST_PART:
        return 0
    start = left.find(right[:SHORTEST_PART], max(len(left) - len(right), 0))
    while start >= 0 and not right.startswith(left[start:]):
        start = left.find(right[:SHORTEST_PART], start + 1)
    return len(left) - start if start >= 0 else 0
