"""Stands in for a secret or a variable, so that a planned template has nothing to give away."""

from collections.abc import Mapping
from typing import Any, NoReturn

from apps.core.snapshots import differ
from trimtab_agent.shared.manifest.budget import Refused


class Withheld:
    """It prints as its label. Any other use would be a guess at the value, and ends the rendering."""

    def __init__(self, label: str) -> None:
        self._label = label

    def __repr__(self) -> str:
        return f"({self._label})"

    def __hash__(self) -> int:
        return hash(self._label)

    def _refuse(self, *_: object) -> NoReturn:
        raise Refused(f"this needs the value of the {self._label}")

    __bool__ = __eq__ = __iter__ = __len__ = __getitem__ = __int__ = __float__ = _refuse


def stand_ins(noun: str, values: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """A host on an earlier rollout can have an earlier value, which gets another label."""

    def label(name: str) -> str:
        is_earlier = name not in current or differ(values[name], current[name])
        return f"{'earlier ' * is_earlier}{noun} {name}"

    return {name: Withheld(label(name)) for name in values}
