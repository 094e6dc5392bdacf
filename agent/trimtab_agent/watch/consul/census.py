"""What a cluster's servers know of all its nodes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from urllib.parse import quote

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Trouble
from trimtab_agent.watch.consul import rights, shapes
from trimtab_agent.watch.consul.client import Consul, Unreadable
from trimtab_agent.watch.consul.comparison import check_ids, failing_checks, is_failed_member
from trimtab_agent.watch.consul.namespaces import list_namespaces
from trimtab_agent.watch.text import shown

ALIVE, FAILED, EXTERNAL = "alive", "failed", "external"
_STATES = {1: ALIVE, 4: FAILED}  # the others are leaving or have left
_SEGMENT = "consul-network-segment"  # every agent puts it in its node's meta


@dataclass(frozen=True)
class Resident:
    name: str
    node_id: str
    address: str
    state: str
    troubles: tuple[Trouble, ...]
    check_ids: looks.CheckIds


@dataclass(frozen=True)
class Census:
    residents: list[Resident]
    gap: str  # why it may be incomplete
    has_every_node: bool
    readable: frozenset[str]

    def would_show(self, trouble: Trouble) -> bool:
        """Of a node that it lists: whether the trouble's absence means that it has ended."""
        return trouble.kind == looks.FAILED_MEMBER or (trouble.kind == looks.FAILING and trouble.names <= self.readable)


async def take_census(consul: Consul, suspects: Mapping[str, Collection[Trouble]]) -> Census:
    """`suspects` has the checks that were failing, by node as it is shown."""
    members: list[shapes.Member] = await consul.get("agent/members?segment=_all", list[shapes.Member])
    tags = [member.tags or {} for member in members]
    consul.partition = shapes.unless_default(next((each["ap"] for each in tags if each.get("ap")), ""))
    nodes: list[shapes.Node] = await consul.get("catalog/nodes?consistent", list[shapes.Node])
    if not nodes:  # a catalog always has the agent that was asked
        raise Unreadable(f"The token lacks node:read, so the catalog shows it no node. Add {rights.rule_for('node')}.")
    if not members:  # an agent is always a member itself
        raise Unreadable(f"{consul.endpoint.url} shows the token no member. Likely it lacks node:read there.")
    nodes_hidden = consul.filtered
    namespaces = await list_namespaces(consul)
    everywhere = "*" if namespaces or nodes[0].partition else ""
    critical: dict[str, list[shapes.Check]] = {}
    for check in await consul.get("health/state/critical?consistent", list[shapes.Check] | None, everywhere) or ():
        critical.setdefault(check.node, []).append(check)
    lacking = await rights.lacking(consul)
    names = {name for troubles in suspects.values() for each in troubles for name in each.names}
    build = next((each["build"] for each in tags if each.get("build")), "")
    services = await rights.service_rights(consul, consul, names, namespaces, build)

    async def resident(name: str, node_id: str, address: str, state: str) -> Resident:
        troubles = [Trouble(looks.FAILED_MEMBER)] if state == FAILED else []
        troubles += failing_checks(critical.get(name, []))[: looks.MOST_TROUBLES]
        still, present = {each.key for each in troubles}, {}
        if ended := [each for each in suspects.get(shown(name), ()) if each.key not in still]:
            path = f"health/node/{quote(name, safe='')}?consistent"
            checks = await consul.get(path, list[shapes.Check] | None, everywhere) or []
            present = check_ids(checks, {name for each in ended for name in each.names})
        return Resident(name, node_id, address, state, tuple(troubles), present)

    def state_of_stranger(node: shapes.Node) -> str:
        """A client agent gossips only within its network segment, so for the others the catalog must speak."""
        segment = (node.meta or {}).get(_SEGMENT)
        if segment is None or segment in segments:
            return EXTERNAL
        return FAILED if is_failed_member(critical.get(node.node, ())) else ALIVE

    ids, gossiping = {node.node: node.id for node in nodes}, {member.name for member in members}
    segments = {each.get("segment", "") for each in tags}
    residents = [
        await resident(each.name, ids.get(each.name) or its.get("id", ""), each.addr, _STATES[each.status])
        for each, its in zip(members, tags, strict=True)
        if each.status in _STATES
    ]
    strangers = [node for node in nodes if node.node not in gossiping]
    residents += [await resident(node.node, node.id, node.address, state_of_stranger(node)) for node in strangers]
    gap = services.gap
    if lacking:
        gap = f"The token may not read everything. Add {' and '.join(map(rights.rule_for, lacking))} to its policy."
    has_every_node = lacking is not None and "node" not in lacking and not nodes_hidden
    return Census(residents, gap, has_every_node, services.readable or frozenset())
