"""What the token may read. Consul answers a weak token with 200 and a shorter list, so the lists cannot tell."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from trimtab_agent.shared.looks import scoped
from trimtab_agent.watch.consul.client import Consul
from trimtab_agent.watch.consul.shapes import DEFAULT, SERVERS_SERVICE, release, unless_default

# Only a rule for every name is likely to cover this one.
ANY_NAME = "~any name~"
RESOURCES = ("node", "service", "agent")
UNCONFIRMED = "Consul does not say what the token may read, so services may be hidden from it."
SOME_SERVICES = "The token lacks service:read on some services, so nothing is known of those."


def rule_for(resource: str) -> str:
    return f'{resource}_prefix "" {{ policy = "read" }}'


@dataclass(frozen=True)
class ServiceRights:
    gap: str  # empty if it may read every service
    readable: frozenset[str] | None  # of the names asked about; None if Consul does not say


async def lacking(consul: Consul) -> list[str] | None:
    """The resources of which the token may not read all. None if Consul does not say."""
    allowed = await consul.may_read([(resource, ANY_NAME) for resource in RESOURCES])
    return None if allowed is None else [each for each, may in zip(RESOURCES, allowed, strict=True) if not may]


async def service_rights(
    agent: Consul, catalog: Consul, names: Collection[str], namespaces: Collection[str] = (), version: str = ""
) -> ServiceRights:
    """`names` are scoped."""
    wildcards = {scoped(unless_default(namespace), ANY_NAME) for namespace in (DEFAULT, *namespaces)}
    asked = sorted({SERVERS_SERVICE, *wildcards, *names})
    answers = await agent.may_read([("service", name) for name in asked])
    if answers is None:
        return ServiceRights(UNCONFIRMED, None)
    allowed = {name for name, may in zip(asked, answers, strict=True) if may}
    if names and SERVERS_SERVICE in allowed and await _servers_know_better(catalog, version):
        return ServiceRights(SOME_SERVICES, frozenset())
    whole = allowed >= {*wildcards, *names} and not (agent.filtered or catalog.filtered)
    return ServiceRights("" if whole else SOME_SERVICES, frozenset(allowed.intersection(names)))


async def _servers_know_better(catalog: Consul, version: str) -> bool:
    """An agent trusts its copy of a token for 30 s, while the servers already filter by the new rules."""
    if release(version) >= (1, 11) and catalog.endpoint.token and not catalog.filtered:
        return False  # they would have said so
    if catalog.partition:
        return catalog.filtered
    # The default partition always lists the servers' own service.
    return SERVERS_SERVICE not in await catalog.get("catalog/services?consistent", dict[str, Any])
