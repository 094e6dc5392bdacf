"""Consul Enterprise answers for one namespace at a time, and an agent takes no wildcard."""

from trimtab_agent.watch.consul import shapes
from trimtab_agent.watch.consul.client import Consul, Unreadable

MOST_NAMESPACES = 32  # each costs four requests in every reading
UNLISTED = "This Consul has namespaces but does not list them, so only the token's own was compared."
TOO_MANY = f"This Consul has more than {MOST_NAMESPACES} namespaces, and only so many were compared."


async def list_namespaces(consul: Consul) -> list[str]:
    """Those that the token may see, the default one first. Empty if Consul lists none."""
    try:
        listed = await consul.get("namespaces", list[shapes.Namespace] | None)
    except Unreadable as error:
        if error.is_refusal:
            return []
        raise
    return [shapes.DEFAULT, *sorted({each.name for each in listed} - {shapes.DEFAULT})] if listed else []
