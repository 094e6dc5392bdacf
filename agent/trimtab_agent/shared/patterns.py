"""Callers' regular expressions, as RE2 reads them. None can keep the event loop busy for long.

RE2 never backtracks: at worst it takes each instruction of the pattern for each byte of the text. That is a step here.
"""

from typing import Any

from trimtab_agent.shared.text import is_storable, one_line, quoted
from trimtab_agent.shared.tree import BadInput

MAX_STEPS = 50_000_000  # for one answer; about a quarter of a second at worst
_MAX_MEMORY = 256 * 1024  # for one pattern. The library keeps the last 128.


def compile_pattern(pattern: str) -> Any:
    import re2  # most agents are never sent a pattern, and are spared its memory

    if not is_storable(pattern):
        raise BadInput(f"filter: the pattern {quoted(pattern)} holds a NUL or a broken Unicode character")
    options = re2.Options()
    options.max_mem, options.never_capture, options.log_errors = _MAX_MEMORY, True, False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        problem = one_line(error.args[0].decode(errors="replace")[:200])
        raise BadInput(f"filter: RE2 cannot use the pattern {quoted(pattern)}: {problem}") from None


class Searches:
    """Those for one answer. A text that comes again costs nothing."""

    def __init__(self) -> None:
        self._compiled: dict[str, Any] = {}
        self._found: dict[tuple[str, str], bool] = {}
        self._steps = 0

    def find(self, pattern: str, text: str) -> bool:
        if (found := self._found.get((pattern, text))) is None:
            found = self._found[pattern, text] = self._search(pattern, text.encode())
        return found

    def _search(self, pattern: str, text: bytes) -> bool:
        if pattern not in self._compiled:
            self._compiled[pattern] = compile_pattern(pattern)
        compiled = self._compiled[pattern]
        self._steps += compiled.programsize * len(text)
        if self._steps > MAX_STEPS:
            raise BadInput(
                f"filter: the pattern {quoted(pattern)} is too large for so much text. "
                'Shorten it, or put a narrower comparison before it, with "and".'
            )
        return compiled.search(text) is not None
