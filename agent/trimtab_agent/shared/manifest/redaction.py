"""Blanks values in the manifest's text, and keeps every line in its place."""

import json
import re
from collections.abc import Callable, Collection, Iterable

import msgspec

from trimtab_agent.shared.manifest.nodes import Node, Pairs, Scalar, plain_json, scalars_in

BLANK = "(sensitive)"
_ANCHOR = re.compile(r"&[\w-]+[ \t]*")


class ManifestText(msgspec.Struct, frozen=True):
    text: str
    variables: list[Pairs]  # the top level's, and each group's
    hideable: list[tuple[str, list[Node]]]  # each resource's key, and what `sensitive` hides or would hide
    secrets: list[Node]

    @property
    def secret_values(self) -> set[str]:
        return {scalar.text for scalar in _scalars(self.secrets)}

    @property
    def variable_values(self) -> dict[str, list[str]]:
        """Each value that it gives a variable. As JSON, since 1 == True."""
        values: dict[str, list[str]] = {}
        for pairs in self.variables:
            for name, node in pairs.values.items():
                values.setdefault(name, []).append(json.dumps(plain_json(node)))
        return values

    def redacted(self, keys: Collection[str] = (), is_secret: Callable[[str], bool] = lambda _: False) -> str:
        """Without its secrets and variables' values, nor the resources and values that are secret elsewhere."""
        hidden = _scalars([*self.variables, *self.secrets])
        for key, nodes in self.hideable:
            hidden += [scalar for scalar in _scalars(nodes) if key in keys or is_secret(scalar.text)]
        return _blank(self.text, hidden)


def _scalars(nodes: Iterable[Node]) -> list[Scalar]:
    return [scalar for node in nodes for scalar in scalars_in(node) if scalar.text]


def _blank(text: str, scalars: Iterable[Scalar]) -> str:
    """An alias shares its anchor's node, so its value is blanked where it is written."""
    pieces, position = [], 0
    for start, end in sorted({(scalar.start, scalar.end) for scalar in scalars}):
        anchor = _ANCHOR.match(text, start, end)
        pieces += [text[position : anchor.end() if anchor else start], BLANK, "\n" * text.count("\n", start, end)]
        position = end
    return "".join(pieces) + text[position:]
