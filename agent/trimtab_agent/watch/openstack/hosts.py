"""Reads the compute services and their nodes."""

from collections import defaultdict
from datetime import timedelta

from trimtab_agent.watch.openstack import shapes
from trimtab_agent.watch.openstack.client import Client, Unreadable
from trimtab_agent.watch.openstack.known import LONG_AGO, Gap, Hypervisor, Known, Node
from trimtab_agent.watch.text import shown

TOO_OLD = "2.11"
# Each with what it cannot show. A later one would gain nothing, and 2.88 drops the hypervisors' sizes.
_MICROVERSIONS = {
    "2.69": [],
    "2.62": [Gap("history", "Nova is older than microversion 2.69, so it would hide a cell that is down.")],
    TOO_OLD: [
        Gap("builds", "Nova is older than microversion 2.62, so it does not say on which host a build failed."),
        Gap("allocations", "Allocations were not compared."),
    ],
}
_NODES_KEPT = timedelta(minutes=10)  # listing them costs Nova a query for each
_NODES_PAGE = 250


def read_services(client: Client, known: Known) -> list[Gap]:
    client.sign_in()
    client.require_one_region()
    services = _services(client)
    known.microversion = client.microversion
    was = known.hypervisors
    known.hypervisors = {each.host: _hypervisor(each, was.get(each.host), client) for each in services}
    if known.hypervisors.keys() - was.keys():
        known.nodes_read_at = LONG_AGO
    hidden = sorted(host for host, each in known.hypervisors.items() if each.state == "unknown")
    if any(each.state == "unknown" and host not in hidden for host, each in was.items()):
        # Lists left out that cell's servers without a word, so they have to be walked again.
        known.cursor = known.changes = known.history = None
        known.nodes_read_at = LONG_AGO
    gaps = list(_MICROVERSIONS[client.microversion])
    if hidden:
        more = f" and {len(hidden) - 1} more" if len(hidden) > 1 else ""
        gaps.append(Gap("cells", f"A cell is down, which hides {shown(hidden[0])}{more}, with their servers."))
    if not services:
        gaps.append(Gap("cells", "Nova lists no compute service."))
    return gaps


def _services(client: Client) -> list[shapes.Service]:
    for client.microversion in _MICROVERSIONS:
        try:
            query = {"binary": "nova-compute"}
            return client.compute("the compute services", "/os-services", shapes.Services, query).services
        except Unreadable as error:
            if error.status != 406:
                raise
    raise Unreadable(f"Nova is older than microversion {TOO_OLD}.")


def _hypervisor(service: shapes.Service, was: Hypervisor | None, client: Client) -> Hypervisor:
    was = was or Hypervisor(service.host, "unknown")
    if service.status == "UNKNOWN":
        return Hypervisor(service.host, "unknown", was.enabled, zone=was.zone, nodes=was.nodes)
    up = service.state == "up"
    beat = None if up or service.forced_down else service.updated_at
    return Hypervisor(
        service.host,
        "up" if up else "down",
        enabled=service.status == "enabled",
        forced_down=service.forced_down,
        zone=service.zone or "",
        down_since=beat and shapes.utc(beat),
        returned_at=client.now if up and was.state == "down" else was.returned_at,
        nodes=was.nodes,
    )


def read_nodes(client: Client, known: Known) -> None:
    if known.now - known.nodes_read_at < _NODES_KEPT:
        return
    # Nova drops nodes without a service from a page, and then gives no `next`. Only an empty page is the end.
    while page := _next_nodes(client, known):
        known.nodes_listed += page
    nodes = defaultdict(list)
    for node in known.nodes_listed:
        nodes[node.host].append(node)
    for host, hypervisor in known.hypervisors.items():
        if hypervisor.state != "unknown":
            hypervisor.nodes = nodes[host]
    known.nodes_listed, known.nodes_read_at = [], known.now


def _next_nodes(client: Client, known: Known) -> list[Node]:
    query = {"limit": str(_NODES_PAGE), **({"marker": known.nodes_listed[-1].id} if known.nodes_listed else {})}
    try:
        rows = client.compute("the hypervisors", "/os-hypervisors/detail", shapes.ComputeNodes, query).hypervisors
    except Unreadable:
        known.nodes_listed = []  # the marker's node may be gone
        raise
    return [row.node() for row in rows]
