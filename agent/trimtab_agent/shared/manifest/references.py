"""Resolves the names in `requires` and `on_change` to keys."""

from collections.abc import Sequence

from msgspec.structs import replace

from trimtab_agent.shared.manifest.form import Form, normal_path
from trimtab_agent.shared.manifest.site import Declaration, Match
from trimtab_agent.shared.resources import AuthorizedKey, Line, PluginResource, Resource
from trimtab_agent.shared.text import did_you_mean, quoted


def resolve_references(read: Sequence[tuple[Declaration, Form | None]], top_level: Match) -> list[Declaration]:
    """What a directory's source declares has no form."""
    index = _Index([declared for declared, _ in read], top_level)
    resolved = []
    for position, (declared, form) in enumerate(read):
        if form is None:
            resolved.append(declared)
            continue
        resource = declared.resource
        requires = index.keys(form, "requires", position)
        if _takes_triggers(resource) and (on_change := index.keys(form, "on_change", position)):
            resource = replace(resource, on_change=on_change)
            requires = tuple(dict.fromkeys(requires + on_change))
        resolved.append(replace(declared, resource=replace(resource, requires=requires)) if requires else declared)
    return resolved


def _takes_triggers(resource: Resource) -> bool:
    is_property = isinstance(resource, PluginResource) and "on_change" in resource.properties
    return hasattr(resource, "on_change") and not is_property


def _names_of(declared: Declaration) -> set[str]:
    """A directory's names stand for all that its source holds too."""
    resource = declared.resource
    if declared.tree:
        return {resource.key, resource.path, declared.tree, f"directory:{declared.tree}"}
    if isinstance(resource, Line):
        return {resource.key, resource.path, f"line:{resource.path}"}
    if not isinstance(resource, AuthorizedKey):
        return {resource.key, resource.path}
    names = {resource.key, resource.path, f"{resource.type}:{resource.user}"}
    return names | {resource.target, f"{resource.type}:{resource.target}"} if resource.target else names


class _Index:
    def __init__(self, declarations: Sequence[Declaration], top_level: Match) -> None:
        self._declarations = declarations
        self._top_level = top_level
        self._positions: dict[str, list[int]] = {}
        for position, declared in enumerate(declarations):
            for name in _names_of(declared):
                self._positions.setdefault(name, []).append(position)

    def keys(self, form: Form, field: str, position: int) -> tuple[str, ...]:
        if field not in form.values:
            return ()
        keys = [key for name in form.texts(field) for key in self._resolve(form, field, name, position)]
        return tuple(dict.fromkeys(keys))

    def _resolve(self, form: Form, field: str, name: str, position: int) -> list[str]:
        prefix, slash, path = name.partition("/")
        places = self._positions.get(name) or self._positions.get(prefix + normal_path(slash + path), [])
        declared = self._declarations[position]
        own = declared.match
        earlier = [self._declarations[place] for place in places if place < position]
        if keys := [other.resource.key for other in earlier if other.match is own or other.match is self._top_level]:
            return keys
        if earlier:
            why = f"is in another group, {earlier[0].place_from(declared)}; move it to this group or to the top level"
        elif places and places[-1] > position:
            why = f"comes later, {self._declarations[places[-1]].place_from(declared)}; move it before this resource"
        elif places:
            why = "is this resource itself; name an earlier one"
        else:
            why = "is not declared; " + did_you_mean(name, self._positions, 'name an earlier resource as "type:path"')
        form.refuse(field, f"names {quoted(name)}, which {why}")
        return []
