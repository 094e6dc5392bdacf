"""What a cluster has that Trimtab has no place for."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from trimtab_agent.shared.consul_import import Leftover
from trimtab_agent.watch.consul.client import Consul, Unreadable
from trimtab_agent.watch.consul.shapes import DEFAULT

# Consul lists config entries only by kind, and refuses a kind that it does not know.
CONFIG_KINDS = (
    *("service-defaults", "proxy-defaults", "service-router", "service-splitter", "service-resolver", "mesh"),
    *("ingress-gateway", "terminating-gateway", "api-gateway", "http-route", "tcp-route", "exported-services"),
    *("sameness-group", "jwt-provider", "inline-certificate", "file-system-certificate"),
    "control-plane-request-limit",
)
_NO_MESH = "Trimtab has no service mesh."
_ONE_SITE = "A Trimtab serves one datacenter, and reaches no other."
_ONE_SCOPE = "Only the default one is read, since Trimtab has no others."


class _Listing(NamedTuple):
    path: str
    what: str
    why: str
    name: Callable[[dict[str, Any]], str] = lambda each: str(each.get("Name") or each.get("ID"))


def _unless_default(each: dict[str, Any]) -> str:
    return "" if each.get("Name") == DEFAULT else str(each.get("Name"))


_LISTINGS = (
    _Listing(
        "session/list",
        "Sessions",
        "Their clients must make new ones.",
        lambda each: f"{each.get('Name') or 'unnamed'} on {each.get('Node')}",
    ),
    _Listing(
        "connect/intentions",
        "Intentions",
        _NO_MESH,
        lambda each: f"{each.get('SourceName')} to {each.get('DestinationName')}",
    ),
    *(_Listing(f"config/{kind}", f"Config entries of the kind {kind}", _NO_MESH) for kind in CONFIG_KINDS),
    _Listing(
        "query",
        "Prepared queries",
        "Trimtab has none, and their DNS names will not resolve.",
        lambda each: each.get("Name") or f"{each.get('ID')!s:.8}…",  # whoever knows its ID can use its token
    ),
    _Listing("acl/auth-methods", "Auth methods", "Trimtab has no `consul login`. Give their clients tokens."),
    _Listing("peerings", "Peerings", _ONE_SITE),
    _Listing("namespaces", "Namespaces", _ONE_SCOPE, _unless_default),
    _Listing("partitions", "Partitions", _ONE_SCOPE, _unless_default),
)


async def leftovers(consul: Consul, datacenter: str) -> list[Leftover]:
    others = [each for each in await consul.get("catalog/datacenters", list[str]) if each != datacenter]
    found = [Leftover("Other datacenters", name, _ONE_SITE) for name in others]
    for listing in _LISTINGS:
        try:
            found += _named(listing, await consul.get(listing.path, list[dict[str, Any]] | None) or [])
        except Unreadable as error:
            if not error.status:
                raise
            if not _is_lacking(listing, error):
                found.append(Leftover("Lists that Consul would not give", listing.path, "Whatever they hold stays."))
    return found


def _named(listing: _Listing, entries: list[dict[str, Any]]) -> Iterator[Leftover]:
    return (Leftover(listing.what, name, listing.why) for name in map(listing.name, entries) if name)


def _is_lacking(listing: _Listing, error: Unreadable) -> bool:
    """This Consul is too old for it, or has it turned off. For an unknown kind, old ones answer 500."""
    return error.status in (400, 401, 404, 405, 501) or (error.status == 500 and listing.path.startswith("config/"))
