"""What the token may read. Consul answers a weak token with 200 and a shorter list, so the lists cannot tell."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from trimtab_agent.watch.client import Consul
from trimtab_agent.watch.shapes import SERVERS_SERVICE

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


async def service_rights(agent: Consul, catalog: Consul, names: Collection[str]) -> ServiceRights:
    asked = [ANY_NAME, SERVERS_SERVICE, *sorted(names)]
    allowed = await agent.may_read([("service", name) for name in asked])
    if allowed is None:
        return ServiceRights(UNCONFIRMED, None)
    # An agent trusts its copy of a token for 30 s, while the servers already filter by the new rules. Every
    # catalog lists the servers' own service, so its absence shows that the two disagree.
    if names and allowed[1] and SERVERS_SERVICE not in await catalog.get("catalog/services?consistent", dict[str, Any]):
        return ServiceRights(SOME_SERVICES, frozenset())
    readable = frozenset(name for name, may in zip(asked[2:], allowed[2:], strict=True) if may)
    whole = allowed[0] and len(readable) == len(names) and not (agent.filtered or catalog.filtered)
    return ServiceRights("" if whole else SOME_SERVICES, readable)
