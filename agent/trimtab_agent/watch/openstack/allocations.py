"""Compares Placement's allocations with Nova's servers, one provider at a time.

The two are read at different moments, so a difference is only a suspect. It is examined by itself, and counts once it
has stayed the same for a while with no build, delete or migration to explain it.
"""

import contextlib
import functools
from collections.abc import Callable
from datetime import timedelta

from trimtab_agent.watch.openstack import shapes
from trimtab_agent.watch.openstack.client import Client, Spent, Unreadable, has_next, ignored_filter, paged, segment
from trimtab_agent.watch.openstack.known import Gap, Hypervisor, Known, Mismatch, Node, Server

_RECHECKED = 10  # confirmed mismatches in each poll
_MOVING = {"BUILD", "MIGRATING", "REBUILD", "RESIZE", "REVERT_RESIZE", "VERIFY_RESIZE", "UNKNOWN"}
# `finished` is not among them: that is a resize that awaits its confirmation.
_ENDED = {"cancelled", "completed", "confirmed", "done", "error", "failed", "reverted"}

Migrations = Callable[[str], list[shapes.Migration]]


def sweep(client: Client, known: Known, most_providers: int, settle: timedelta) -> list[Gap]:
    nodes = {node.id: (each, node) for each in known.hypervisors.values() for node in each.nodes}
    known.swept = {provider: at for provider, at in known.swept.items() if provider in nodes}
    known.mismatches = {key: each for key, each in known.mismatches.items() if each.provider in nodes}
    visible = {provider for provider, (hypervisor, _) in nodes.items() if hypervisor.state != "unknown"}
    migrations = functools.cache(functools.partial(_live_migrations, client))

    def examine(mismatches: list[Mismatch]) -> None:
        for mismatch in mismatches:
            if not _still_differs(client, mismatch, *nodes[mismatch.provider], migrations, settle):
                del known.mismatches[_key(mismatch)]

    def compare(providers: list[str]) -> None:
        for provider in providers:
            new = [each for each in _suspects(client, *nodes[provider]) if _key(each) not in known.mismatches]
            known.mismatches.update({_key(each): each for each in new})
            known.swept[provider] = client.now
            examine(new)

    waiting = sorted((m for m in known.mismatches.values() if m.provider in visible), key=lambda m: m.examined_at)
    confirmed = [each for each in waiting if each.confirmed]
    again = sorted(visible & known.swept.keys(), key=lambda provider: (known.swept[provider], provider))
    examine([each for each in waiting if not each.confirmed and known.now - each.seen_at > settle])
    compare(sorted(visible - known.swept.keys()))
    with contextlib.suppress(Spent):  # these have been seen, and the next poll begins with the oldest
        examine(confirmed[:_RECHECKED])
        compare(again[:most_providers])
    if any(not each.confirmed and each.provider in visible for each in known.mismatches.values()):
        return [Gap("allocations", "Some allocations look wrong, and await a second look.", pending=True)]
    return []


def _key(mismatch: Mismatch) -> str:
    return f"{mismatch.provider}/{mismatch.consumer}"


def _suspects(client: Client, hypervisor: Hypervisor, node: Node) -> list[Mismatch]:
    try:
        held = set(client.allocations(f"/resource_providers/{segment(node.id)}/allocations")[0].allocations)
    except Unreadable as error:
        if error.status != 404:
            raise
        held = set()  # the provider is gone, and its allocations with it
    query = {"host": hypervisor.host, **({"node": node.name} if hypervisor.is_pool else {})}
    servers = {server.id for server in client.servers(query, path="/servers")}
    if servers - held and client.page_of_servers({"host": "no such host"}, limit=1, path="/servers")[0]:
        raise ignored_filter()
    return [Mismatch(consumer, hypervisor.host, node.id) for consumer in sorted(held ^ servers)]


def _still_differs(
    client: Client, mismatch: Mismatch, hypervisor: Hypervisor, node: Node, migrations: Migrations, settle: timedelta
) -> bool:
    """Updates the mismatch with what is seen now."""
    held, written_at = client.allocations(f"/allocations/{segment(mismatch.consumer)}")
    server = _server(client, mismatch.consumer)
    mismatch.examined_at = client.now
    here = held.allocations.get(node.id)
    belongs = bool(server and _is_on(server, hypervisor, node))
    if bool(here) == belongs:
        return False
    if server and (server.task or server.status in _MOVING):
        return mismatch.confirmed  # a reboot cures nothing
    if any(mismatch.consumer in (each.uuid, each.instance_uuid) for each in migrations(mismatch.host)):
        return False
    written_at = written_at if here else None
    if (mismatch.state, mismatch.written_at) != ("leaked" if here else "missing", written_at):
        mismatch.state, mismatch.written_at, mismatch.seen_at = "leaked" if here else "missing", written_at, client.now
    mismatch.confirmed = mismatch.confirmed or client.now - mismatch.seen_at > settle
    mismatch.server, mismatch.project = server, server.project if server else held.project_id
    mismatch.resources = here.resources if here else {}
    mismatch.held_elsewhere = bool(held.allocations.keys() - {node.id})
    return True


def _is_on(server: Server, hypervisor: Hypervisor, node: Node) -> bool:
    """Either name can be stale: Ironic's nodes move between services, and a host's only node can be renamed."""
    return server.node == node.name or (server.host == hypervisor.host and not hypervisor.is_pool)


def _server(client: Client, server_id: str) -> Server | None:
    try:
        return client.compute("a server", f"/servers/{segment(server_id)}", shapes.OneServer).server.server()
    except Unreadable as error:
        if error.status != 404:
            raise
    # Another project's server is a 404 too, for a credential that may only list it.
    server = client.listed(server_id)
    return server if server and server.status != "DELETED" else None


def _live_migrations(client: Client, host: str) -> list[shapes.Migration]:
    def page(marker: str) -> tuple[list[shapes.Migration], str]:
        query = {"host": host, **({"marker": marker} if marker else {})}
        answer = client.compute("migrations", "/os-migrations", shapes.Migrations, query)
        rows = answer.migrations
        return rows, (rows[-1].uuid or "") if rows and has_next(answer.migrations_links) else ""

    # An evacuated server keeps its allocation on the source until that host returns.
    return [
        each
        for each in paged(page)
        if each.status not in _ENDED
        or (each.migration_type, each.status, each.source_compute) == ("evacuation", "done", host)
    ]
