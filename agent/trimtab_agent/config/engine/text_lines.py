"""A text file as a list of lines that can be put together again byte for byte. Nothing here touches the host."""

import codecs
import re
from collections.abc import Collection
from typing import NamedTuple

from trimtab_agent.shared.runs import LONGEST_DIFF


class _Row(NamedTuple):
    text: str
    end: str  # LF, CRLF, or nothing at the end of the file


class TextLines:
    def __init__(self, content: bytes) -> None:
        self._mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        *parts, last = re.split("(\r?\n)", content.removeprefix(self._mark).decode(errors="surrogateescape"))
        self._rows = [*map(_Row, parts[::2], parts[1::2]), *([_Row(last, "")] if last else [])]
        self.texts = [row.text for row in self._rows]

    def edited(self, removed: Collection[int], put: tuple[int, str] | None = None) -> bytes:
        """`put` replaces the text at an index, or adds a line if that is past the last."""
        rows, gone = list(self._rows), set(removed)
        if put and put[0] < len(rows):
            rows[put[0]] = _Row(put[1], rows[put[0]].end)
        elif put:
            end = next((row.end for row in reversed(rows) if row.end), "\n")
            rows[-1:] = [*(_Row(row.text, row.end or end) for row in rows[-1:]), _Row(put[1], end)]
        text = "".join(row.text + row.end for index, row in enumerate(rows) if index not in gone)
        return self._mark + text.encode(errors="surrogateescape")

    def diff(self, removed: Collection[int], put: tuple[int, str] | None = None) -> str:
        """With no context, as the rest of the file is not ours to show."""
        hunks, shift = ["--- before\n+++ after\n"], 0
        for index in sorted([*removed, *(put[:1] if put else ())]):
            new = f"+{put[1]}\n" if put and put[0] == index else ""
            old = f"-{self.shown(index)}\n" if index < len(self.texts) else ""
            before = f"{index + 1}" if old else f"{index},0"
            after = f"{index + shift + 1}" if new else f"{index + shift},0"
            hunks.append(f"@@ -{before} +{after} @@\n{old}{new}")
            shift += bool(new) - bool(old)
        return "".join(hunks)[:LONGEST_DIFF]

    def shown(self, index: int) -> str:
        return self.texts[index].encode(errors="surrogateescape").decode(errors="replace")
