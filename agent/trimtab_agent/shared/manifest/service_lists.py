"""The catalog's services, as a template reads them. See docs/service-templates.md."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from trimtab_agent.shared.catalog import Slice
from trimtab_agent.shared.manifest.budget import Refused
from trimtab_agent.shared.text import HOST_NAME, MAX_NAME, is_one_line, is_storable, quoted

MOST_LISTS = 100  # in one host's templates
_USAGE = 'write it as services("NAME", tag="TAG", environment="NAME", allow_empty=true), where only the first is needed'
_NO_CATALOG = "services() reads the server's catalog, which a run from a file lacks; push this folder to an environment"

Instance = dict[str, Any]  # plain data, so what other hosts wrote in it stays text


class Query(NamedTuple):
    """All in lower case."""

    service: str
    tag: str  # empty for any
    source: str  # the environment whose hosts' instances count
    allow_empty: bool = False


def passing_instances(listed: Slice, query: Query) -> list[Instance]:
    """In the slice's order: by host, then by ID."""
    found: list[Instance] = []
    for each in listed.services:
        node, service = listed.nodes[each.node], each.service
        is_there = (each.environment if node.external else node.meta.get("environment", "")).lower() == query.source
        has_tag = not query.tag or query.tag in map(str.lower, service.tags)
        if is_there and has_tag and all(result.check.status == "passing" for result in node.checks + each.checks):
            where: Instance = {"host": node.name, "address": service.address or node.address, "port": service.port}
            ports = {named.name: named.port for named in service.ports}
            tagged = {tag: at._asdict() for tag, at in service.tagged_addresses.items()}
            labels = {"tags": list(service.tags), "meta": service.meta}
            found.append({"id": service.id, **where, "ports": ports, "tagged_addresses": tagged, **labels})
    return found


def in_fixed_order(instance: Instance) -> Instance:
    """PostgreSQL reorders an object's keys, and a template that loops over them would then change its file."""
    return {key: in_fixed_order(value) if isinstance(value, dict) else value for key, value in sorted(instance.items())}


def may_read(environment: str, readable: Iterable[str], query: Query) -> bool:
    """Each of `readable` is a pattern for ENVIRONMENT/SERVICE."""
    return query.source == environment.lower() or any(
        fnmatchcase(query.source, source) and fnmatchcase(query.service, service)
        for source, _, service in (pattern.lower().partition("/") for pattern in readable)
    )


def refusal(environment: str, query: Query) -> Refused:
    needed = quoted(f"{query.source}/{query.service}")
    cure = f"an admin can add it to the readable services of {environment}"
    return Refused(f"the environment {environment} may not read {needed}; {cure}")


class Services:
    """Answers one host's templates, and notes what they read. `look_up` may raise Refused."""

    def __init__(self, look_up: Callable[[Query], Sequence[Instance]] | None = None) -> None:
        self._look_up = look_up
        self.read: dict[Query, list[Instance]] = {}
        self.readers: set[str] = set()  # templates, by path

    def function_for(self, template: str, own_environment: str) -> Callable[..., list[Instance]]:
        def services(*arguments: Any, **named: Any) -> list[Instance]:
            query = _query(own_environment, arguments, named)
            self.readers.add(template)
            return self._answer(query)

        return services

    def _answer(self, query: Query) -> list[Instance]:
        if self._look_up is None:
            raise Refused(_NO_CATALOG)
        if query not in self.read:
            if len(self.read) == MOST_LISTS:
                raise Refused(f"this host's templates read more than {MOST_LISTS} lists of services; read fewer")
            self.read[query] = [in_fixed_order(each) for each in self._look_up(query)]
        return self.read[query]


def _query(own_environment: str, arguments: tuple[Any, ...], named: dict[str, Any]) -> Query:
    for value in (*arguments, *named.values()):
        bool(value)  # an undefined one raises the usual error, which names it
    if len(arguments) != 1 or not named.keys() <= {"tag", "environment", "allow_empty"}:
        raise Refused(f"services() does not take these arguments; {_USAGE}")
    name, tag, source = arguments[0], named.get("tag"), named.get("environment", own_environment)
    if not (isinstance(source, str) and re.fullmatch(HOST_NAME, source)):
        raise Refused("the environment in services() must be an environment's name")
    if not _is_name(name) or not (tag in (None, "") or _is_name(tag)):
        raise Refused(f"a name or tag in services() must be one line of text, of 1 to {MAX_NAME} characters")
    if not isinstance(allow_empty := named.get("allow_empty", False), bool):
        raise Refused("allow_empty must be true or false, without quotes")
    return Query(str(name).lower(), str(tag or "").lower(), source.lower(), allow_empty)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME and is_one_line(value) and is_storable(value)
