"""What an agent can apply. It says so itself, as it would silently pass over a field that it does not know.

An ability is a type's tag, such as "line", or a tag and a field, such as "file.validate", or is named below.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, get_args

import msgspec

from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.resources import CatalogService, Resource

_COMMON = "path origin absent requires sensitive"
# What every agent can do, and so does not state.
FIRST_TYPES = {
    "file": "mode owner group content source",
    "directory": "mode owner group recursive",
    "link": "target",
    "acl": "entries",
    "ssh_authorized_key": "user key_type blob comment options target purge",
    "command": "run creates unless only_if on_change timeout user cwd env",
    "catalog_service": "name definition",
    "plugin": "plugin properties",
}
FOLLOWS_SERVICES = "services()"  # it obeys `ConfigOrders.render`; otherwise its files would list dead instances
SERVICE_FIELDS = "catalog_service.fields"  # it reads those of _LATER_SERVICE_FIELDS
# Without underscores and in lower case, each with the value that every agent takes.
_LATER_SERVICE_FIELDS: dict[str, object] = {
    **dict.fromkeys(("taggedaddresses", "ports", "udp", "grpc", "h2ping", "aliasnode", "aliasservice", "shell")),
    **dict.fromkeys(("tcpusetls", "grpcusetls", "h2pingusetls", "socketpath", "locality")),
    **dict.fromkeys(("successbeforepassing", "failuresbeforewarning", "failuresbeforecritical"), 1),
    "outputmaxsize": 4096,
}
HARMLESS: frozenset[str] = frozenset()  # fields that an agent may pass over
_DESCRIBED = {"full_acl": "an ACL with base entries or X"}
_CURE = "Upgrade the agent (see docs/upgrading-agents.md), or keep this resource off this host"


def _tag(kind: type[Resource]) -> str:
    return str(kind.__struct_config__.tag)


def _new_fields(kind: type[Resource]) -> dict[str, str]:
    """Each field's name by its ability."""
    first = f"{_COMMON} {FIRST_TYPES.get(_tag(kind), '')}".split()
    return {f"{_tag(kind)}.{name}": name for name in kind.__struct_fields__ if name not in first}


_NEW_FIELDS = {kind: _new_fields(kind) for kind in get_args(Resource)}
ABILITIES = (
    *sorted({*map(_tag, _NEW_FIELDS), *(each for new in _NEW_FIELDS.values() for each in new)} - FIRST_TYPES.keys()),
    FOLLOWS_SERVICES,
    SERVICE_FIELDS,
)


def require_abilities(
    resources: Iterable[Resource], abilities: Collection[str], following: Sequence[Resource] = ()
) -> None:
    """Raises BadRevision, which names the first use of each thing that the agent lacks.

    `following` are the files whose templates call services().
    """
    if not (lacking := set(ABILITIES).difference(abilities, HARMLESS)):
        return
    origins: dict[str, str] = {}
    for resource in resources:
        if what := _first_lacking(resource, lacking):
            origins.setdefault(what, resource.origin)
    if following and FOLLOWS_SERVICES in lacking:
        origins["services() in a template"] = following[0].origin
    if origins:
        raise BadRevision(f"{at}: this host's agent is too old for {what}. {_CURE}." for what, at in origins.items())


def _first_lacking(resource: Resource, lacking: Collection[str]) -> str:
    if (tag := _tag(type(resource))) in lacking:
        return _DESCRIBED.get(tag, f"the type {tag}")
    if isinstance(resource, CatalogService) and SERVICE_FIELDS in lacking:
        for name in _later_fields(resource.definition):
            return f'"{name}" on the type {resource.type}'
    sent = msgspec.to_builtins(resource)  # without the fields that have their defaults
    fields = (name for ability, name in _NEW_FIELDS[type(resource)].items() if ability in lacking and name in sent)
    return next((f'"{name}" on the type {resource.type}' for name in fields), "")


def _later_fields(definition: Any) -> Iterator[str]:
    for key, value in definition.items() if isinstance(definition, dict) else ():
        field = key.replace("_", "").lower()
        if field in ("check", "checks"):
            for check in value if isinstance(value, list) else [value]:
                yield from _later_fields(check)
        elif value and value != _LATER_SERVICE_FIELDS.get(field, value):
            yield key
