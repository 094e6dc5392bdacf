"""Reads a datacenter. It is no snapshot, but each list comes from the leader, and all the keys from one moment."""

from typing import Any
from urllib.parse import quote

from trimtab_agent.shared.consul_import import Item, Key, Leftover, Node, Shape
from trimtab_agent.shared.consul_shapes import REVISION_PREFIX
from trimtab_agent.shared.kv import check_key
from trimtab_agent.shared.services import LIVENESS_CHECK
from trimtab_agent.shared.text import is_storable
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.watch.consul import shapes
from trimtab_agent.watch.consul.client import AclsOff, Consul, Unreadable, open_session
from trimtab_agent.watch.consul.endpoint import Endpoint
from trimtab_agent.watch.consul.export.acls import StoredToken, add_acls, read_acls
from trimtab_agent.watch.consul.export.contents import Contents
from trimtab_agent.watch.consul.export.leftovers import leftovers
from trimtab_agent.watch.consul.export.rights import require_whole_view, too_weak

REQUEST_SECONDS = 300
MOST_BYTES = 1024**3


class _Config(Shape, frozen=True, kw_only=True):
    datacenter: str
    revision: str = ""


class _Self(Shape, frozen=True, kw_only=True):
    config: _Config
    debug_config: dict[str, Any] = {}

    @property
    def allows_by_default(self) -> bool:
        settings = self.debug_config.get("ACLResolverSettings") or self.debug_config  # moved there in 1.11
        return settings.get("ACLDefaultPolicy") == "allow"


class _StoredKey(Key, frozen=True, kw_only=True):
    session: str = ""


class _NodeEntry(Shape, frozen=True, kw_only=True):
    node: dict[str, Any]
    services: dict[str, dict[str, Any]] | None = None


async def read_consul(endpoint: Endpoint, only_keys: str | None = None) -> Contents:
    """Raises Unreadable rather than give a part. With `only_keys`, it gives the keys that begin so."""
    async with open_session(endpoint) as http:
        consul = Consul(http, endpoint, seconds=REQUEST_SECONDS, most_bytes=MOST_BYTES)
        agent = await _read_agent(consul)
        if agent.config.revision.startswith(REVISION_PREFIX):  # as on a host whose ports have been swapped
            raise Unreadable(f"{endpoint.url} is Trimtab's own agent. Give the address of Consul's with --address.")
        contents = Contents(agent.config.datacenter)
        await _read_access(consul, contents, agent)
        if only_keys is not None:
            contents = Contents(contents.datacenter)
        await _read_keys(consul, contents, only_keys or "")
        if only_keys is None:
            await _read_nodes(consul, contents)
            contents.leftovers += await leftovers(consul, contents.datacenter)
    if consul.filtered:
        raise too_weak("is given filtered answers")
    return contents


async def _read_agent(consul: Consul) -> _Self:
    try:
        return await consul.get("agent/self", _Self)
    except Unreadable as error:
        if error.status == 403:
            raise Unreadable(f"{error} Set CONSUL_HTTP_TOKEN to a token with global-management.") from None
        raise


async def _read_access(consul: Consul, contents: Contents, agent: _Self) -> None:
    cure = "Trimtab denies whatever no rule allows. Give each token, the anonymous one too, the policies it needs."
    try:
        own = await consul.get("acl/token/self", StoredToken)
        acls = await read_acls(consul)
    except AclsOff:
        contents.obstacles.append(Leftover("Open access", "this Consul has ACLs turned off", cure))
        return
    except Unreadable as error:
        if error.status != 403:
            raise
        raise too_weak('lacks acl = "write"' if consul.endpoint.token else "is not set") from None
    require_whole_view(own, acls, contents.datacenter)
    add_acls(contents, acls)
    if agent.allows_by_default:
        contents.obstacles.append(Leftover("Open access", "this Consul's default_policy is allow", cure))
    if agent.debug_config.get("ACLEnableKeyListPolicy"):
        why = "In Trimtab, a token that may read some keys may also list them."
        contents.leftovers.append(Leftover("Settings", "enable_key_list_policy", why))


async def _read_keys(consul: Consul, contents: Contents, prefix: str) -> None:
    try:
        keys = await consul.get(f"kv/{quote(prefix, safe='')}?recurse&consistent", list[_StoredKey])
    except Unreadable as error:
        if error.status != 404:  # which is how Consul says that there are none
            raise
        await consul.get("kv/?keys&separator=/", list[str] | None)  # it has no 404 for this, as a proxy might
        keys = []
    for key in (each for each in keys if each.key.startswith(prefix)):
        try:
            check_key(key.key)
        except BadInput as error:
            contents.skip("key", key.key, Leftover("Keys", key.key, f"Trimtab cannot store that: {error}."))
            continue
        if key.session:
            why = "A copy would name a holder that holds nothing here. Run this again when its hosts stop to move."
            contents.skip("key", key.key, Leftover("Keys that are held as locks", key.key, why))
        else:
            contents.add("key", Item(key.key, thing=Key(key=key.key, value=key.value, flags=key.flags)))


async def _read_nodes(consul: Consul, contents: Contents) -> None:
    nodes = await consul.get("catalog/nodes?consistent", list[shapes.Node])
    checks: dict[str, list[dict[str, Any]]] = {node.node: [] for node in nodes}
    for check in await consul.get("health/state/any?consistent", list[dict[str, Any]]):
        checks.get(check.get("Node"), []).append(check)
    for name, own in checks.items():
        if any(check.get("CheckID") == LIVENESS_CHECK for check in own):
            why = "Their services and checks are not copied, and move with each host."
            contents.skipped.add(("node", name))
            contents.leftovers.append(Leftover("Nodes that have an agent", name, why))
        elif not is_storable(name):
            contents.skip("node", name, Leftover("External nodes", name, "Its name holds a NUL."))
        elif entry := await consul.get(f"catalog/node/{quote(name, safe='')}?consistent", _NodeEntry | None):
            services = tuple(service for _, service in sorted((entry.services or {}).items()))
            contents.add("node", Item(name, thing=Node(node=entry.node, services=services, checks=tuple(own))))
