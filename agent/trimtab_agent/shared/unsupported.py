"""What Trimtab leaves out of Consul's API, and how agent and server say so."""

from collections.abc import Collection, Sequence

from trimtab_agent.shared.text import quoted
from trimtab_agent.shared.tree import BadInput

Query = Sequence[tuple[str, str]]
NOT_SUPPORTED = "is not supported by Trimtab"
_FEATURES = {
    "The service mesh": (
        *("connect", "config", "discovery-chain", "agent/connect", "catalog/connect", "catalog/gateway-services"),
        *("health/connect", "health/ingress"),
    ),
    "Peering with other datacenters": ("peering", "peerings"),
}
# Each call takes these. Only reads of the catalog have anything to block on or to be stale about, as in Consul.
_EVERYWHERE = frozenset(("token", "dc", "stale", "consistent", "cached", "index", "wait", "pretty"))
_BLANK_ASKS_NOTHING = frozenset(
    ("filter", "tag", "node-meta", "near", "ns", "partition", "peer", "segment", "note", "role", "authmethod")
)


def unserved(path: str) -> tuple[int, str]:
    """The status and text for a call under /v1/ that is not served. Clients would take 404 for "no such key"."""
    for feature, prefixes in _FEATURES.items():
        if any(f"{path}/".startswith(f"{prefix}/") for prefix in prefixes):
            return 501, f"{feature} {NOT_SUPPORTED}."
    return 501, f"The call {quoted('/v1/' + path)} {NOT_SUPPORTED}."


def unsupported_parameter(key: str) -> BadInput:
    return BadInput(f"the parameter {quoted(key)} {NOT_SUPPORTED} on this call")


def refuse_parameters(query: Query, taken: Collection[str] = ()) -> None:
    """Ignoring a parameter could give a wider answer than was asked for."""
    for key, value in query:
        if key not in _EVERYWHERE and key not in taken and (value or key not in _BLANK_ASKS_NOTHING):
            raise unsupported_parameter(key)
