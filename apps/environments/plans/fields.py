"""Which fields of a resource differ, apart from a file's content."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import msgspec

from apps.environments.plans.answers import Field
from apps.environments.plans.contents import cut
from trimtab_agent.shared.masking import Mask
from trimtab_agent.shared.resources import File, Line, Resource

HIDDEN = "(sensitive)"
_NOT_FIELDS = {"path", "origin", "plugin"}
_CONTENT = {"content", "source"}


def name_of(resource: Resource) -> str:
    return f"{resource.path} ~{resource.match}" if isinstance(resource, Line) and resource.match else resource.path


def differing_fields(
    before: Resource | None, after: Resource, mask: Mask, *, is_hidden: bool, is_guarded: bool = False
) -> Iterator[Field]:
    """A hidden resource's secret fields are only said to differ, and a guarded one's not even that."""
    old, new = _values(before) if before else {}, _values(after)
    for name in dict.fromkeys([*new, *old]):
        was, now = old.get(name), new.get(name)
        if is_hidden and name not in after.shown_keys:
            if not is_guarded and _json(was) != _json(now):
                yield Field(name, None if was is None else HIDDEN, None if now is None else HIDDEN)
        elif isinstance(was or now, dict):
            was, now = was or {}, now or {}
            keys = (key for key in {**now, **was} if _json(was.get(key)) != _json(now.get(key)))
            yield from (Field(f"{name}.{key}", shown(mask.within(was.get(key))), shown(now.get(key))) for key in keys)
        elif was != now:
            yield Field(name, shown(mask.within(was)), shown(now))


def shown(value: object) -> str | None:
    return None if value is None else cut(value if isinstance(value, str) else _json(value))


def _values(resource: Resource) -> dict[str, Any]:
    """Those that differ from their defaults."""
    defaults, given = _defaults(type(resource)), msgspec.structs.asdict(resource)
    left_out = _NOT_FIELDS | _CONTENT if isinstance(resource, File) else _NOT_FIELDS
    values = {name: value for name, value in given.items() if name not in left_out and value != {}}
    values = {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}
    values.pop("absent", None)
    if "mode" in values:
        values["mode"] = f"{values['mode']:04o}"
    return values


@functools.cache
def _defaults(kind: type[Resource]) -> dict[str, Any]:
    return {each.name: each.default for each in msgspec.structs.fields(kind)}


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)  # since 1 == True
