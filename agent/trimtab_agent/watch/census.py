"""What a cluster's servers know of all its nodes."""

from collections.abc import Collection
from dataclasses import dataclass

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Trouble
from trimtab_agent.watch import rights, shapes
from trimtab_agent.watch.client import Consul, Unreadable
from trimtab_agent.watch.comparison import failing_checks

ALIVE, FAILED, EXTERNAL = "alive", "failed", "external"
_STATES = {1: ALIVE, 4: FAILED}  # the others are leaving or have left


@dataclass(frozen=True)
class Resident:
    name: str
    node_id: str
    address: str
    state: str
    troubles: tuple[Trouble, ...]


@dataclass(frozen=True)
class Census:
    residents: list[Resident]
    gap: str  # why it may be incomplete
    has_every_node: bool
    readable: frozenset[str]

    def would_show(self, trouble: Trouble) -> bool:
        """Of a node that it lists: whether the trouble's absence means that it has ended."""
        return trouble.kind == looks.FAILED_MEMBER or (trouble.kind == looks.FAILING and trouble.names <= self.readable)


async def take_census(consul: Consul, ask_about: Collection[str] = ()) -> Census:
    nodes: list[shapes.Node] = await consul.get("catalog/nodes?consistent", list[shapes.Node])
    if not nodes:  # a catalog always has its servers
        raise Unreadable(f"The token lacks node:read, so the catalog shows it no node. Add {rights.rule_for('node')}.")
    members: list[shapes.Member] = await consul.get("agent/members", list[shapes.Member])
    if not members:  # an agent is always a member itself
        raise Unreadable(f"{consul.endpoint.url} shows the token no member. Likely it lacks node:read there.")
    nodes_hidden = consul.filtered
    critical: dict[str, list[shapes.Check]] = {}
    for check in await consul.get("health/state/critical?consistent", list[shapes.Check] | None) or ():
        critical.setdefault(check.node, []).append(check)
    lacking = await rights.lacking(consul)
    services = await rights.service_rights(consul, consul, ask_about)

    def resident(name: str, node_id: str, address: str, state: str) -> Resident:
        troubles = [Trouble(looks.FAILED_MEMBER)] if state == FAILED else []
        troubles += failing_checks(critical.get(name, []))[: looks.MOST_TROUBLES]
        return Resident(name, node_id, address, state, tuple(troubles))

    ids, gossiping = {node.node: node.id for node in nodes}, {member.name for member in members}
    residents = [
        resident(each.name, ids.get(each.name) or (each.tags or {}).get("id", ""), each.addr, _STATES[each.status])
        for each in members
        if each.status in _STATES
    ]
    residents += [resident(node.node, node.id, node.address, EXTERNAL) for node in nodes if node.node not in gossiping]
    gap = services.gap
    if lacking:
        gap = f"The token may not read everything. Add {' and '.join(map(rights.rule_for, lacking))} to its policy."
    has_every_node = lacking is not None and "node" not in lacking and not nodes_hidden
    return Census(residents, gap, has_every_node, services.readable or frozenset())
