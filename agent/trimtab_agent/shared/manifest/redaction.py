"""Blanks values in the manifest's text, and keeps every line in its place."""

import re
from collections.abc import Iterable

from trimtab_agent.shared.manifest.nodes import Node, scalars_in

BLANK = "(sensitive)"
_ANCHOR = re.compile(r"&[\w-]+[ \t]*")


def redact(text: str, secrets: Iterable[Node]) -> str:
    """An alias shares its anchor's node, so its value is blanked where it is written."""
    spans = {(scalar.start, scalar.end) for node in secrets for scalar in scalars_in(node) if scalar.text}
    pieces, position = [], 0
    for start, end in sorted(spans):
        anchor = _ANCHOR.match(text, start, end)
        pieces += [text[position : anchor.end() if anchor else start], BLANK, "\n" * text.count("\n", start, end)]
        position = end
    return "".join(pieces) + text[position:]
