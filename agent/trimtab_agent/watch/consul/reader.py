"""One look at one Consul agent."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import quote

from msgspec.structs import replace

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.shared.services import LIVENESS_CHECK
from trimtab_agent.watch.consul import shapes
from trimtab_agent.watch.consul.client import Consul, Unreadable
from trimtab_agent.watch.consul.comparison import (
    Holdings,
    check_ids,
    differences,
    failing_checks,
    is_failed_member,
    still_there,
)
from trimtab_agent.watch.consul.namespaces import MOST_NAMESPACES, TOO_MANY, UNLISTED, list_namespaces
from trimtab_agent.watch.consul.rights import service_rights
from trimtab_agent.watch.text import shown


@dataclass(frozen=True)
class Patience:
    """A difference counts only if it is there in each of so many readings, so far apart."""

    readings: int
    pause: float
    limit: float  # for the whole look


ONE_OF_MANY_LOOKS = Patience(readings=3, pause=0.2, limit=9)
THE_ONLY_LOOK = Patience(readings=7, pause=0.5, limit=30)
CUT_OFF = (
    "The agent answers, but the catalog has its node as failed, so none of its services is served as passing. "
    "Likely its gossip port is blocked."
)


class _NoCatalog(Unreadable):
    pass


async def look_at(
    agent: Consul, catalog: Consul, patience: Patience, ask_about: Collection[str] = (), expected: str = ""
) -> Look:
    """`expected` is the node that should answer. The look says of each service in `ask_about` if it could see it."""
    who = shapes.Identity("")
    try:
        async with asyncio.timeout(patience.limit):
            myself = await _self(agent)
            who = myself.config
            if expected and who.node_name != expected:
                raise Unreadable(f"{agent.endpoint.url} leads to another agent, {shown(who.node_name)}.")
            agent.partition = catalog.partition = shapes.unless_default(who.partition)
            return await _compare(agent, catalog, myself, patience, ask_about)
    except TimeoutError:
        return _look(who, looks.UNOBSERVED, f"{agent.endpoint.url} did not answer in time.")
    except Unreadable as error:
        return _look(who, looks.UNOBSERVED, str(error), no_catalog=isinstance(error, _NoCatalog))


async def _compare(
    agent: Consul, catalog: Consul, myself: shapes.Self, patience: Patience, ask_about: Collection[str]
) -> Look:
    who, namespaces, unread = myself.config, [""], ""
    held, listed = await _held(agent, who, namespaces), await _listed(catalog, who, namespaces)
    if held.has_namespaces or listed.has_namespaces:
        known = await list_namespaces(catalog)
        unread = UNLISTED if not known else TOO_MANY if len(known) > MOST_NAMESPACES else ""
        namespaces = known[:MOST_NAMESPACES] or namespaces
        held, listed = await _held(agent, who, namespaces), await _listed(catalog, who, namespaces)
    found, hidden = differences(held, listed), _hidden(myself, held)
    # Agent, catalog, agent, and again: a sync in flight is in neither reading for long.
    for reading in range(patience.readings):
        if not (found or hidden):
            break
        if reading:
            await asyncio.sleep(patience.pause)
            listed = await _listed(catalog, who, namespaces)
        myself, held = await _self(agent), await _held(agent, who, namespaces)
        if myself.config != who:
            raise _several_agents(agent)
        found, hidden = still_there(found, differences(held, listed)), hidden and _hidden(myself, held)
    partition, version = (text[: looks.LONGEST_ID] for text in (agent.partition, who.version))
    found = [replace(each, partition=partition, version=version) for each in found] + failing_checks(listed.checks)

    names = {*ask_about, *(name for each in found for name in each.names)}
    rights = await service_rights(agent, catalog, names, namespaces, who.version)
    readable = rights.readable
    if readable is None:  # then only what it saw is known to be readable
        seen = listed.services.values()
        readable = frozenset(looks.scoped(each.key[0], name) for each in seen for name in (each.id, each.service))
    else:
        found = [trouble for trouble in found if trouble.names <= readable]
    if len(found) > looks.MOST_TROUBLES:
        why = f"More than {looks.MOST_TROUBLES} things are wrong there, and only those are listed."
        return _look(who, looks.PARTIAL, why, troubles=found[: looks.MOST_TROUBLES])
    present = check_ids(listed.checks, ask_about)
    if gap := unread or rights.gap or hidden or (CUT_OFF if is_failed_member(listed.checks) else ""):
        read = set(map(shapes.unless_default, namespaces))
        readable = frozenset(name for name in readable.intersection(ask_about) if looks.unscoped(name)[0] in read)
        return _look(who, looks.PARTIAL, gap, troubles=found, readable=readable, present=present)
    return _look(who, looks.OBSERVED, troubles=found, present=present)


def _hidden(myself: shapes.Self, held: Holdings) -> str:
    """An agent counts all that it holds, which shows what no list or header does."""
    counts = myself.stats.agent
    for what, count, seen in (("services", counts.services, held.services), ("checks", counts.checks, held.checks)):
        if count.isdecimal() and int(count) > len(seen):
            return (
                f"The agent holds more {what} than it shows the token, so nothing is known of the rest. Likely a "
                "deny rule hides them, or they are in a namespace that the token cannot read."
            )
    return ""


def _look(
    who: shapes.Identity,
    coverage: looks.Coverage,
    why: str = "",
    *,
    no_catalog: bool = False,
    troubles: Iterable[Trouble] = (),
    readable: frozenset[str] = frozenset(),
    present: looks.CheckIds | None = None,
) -> Look:
    node, node_id, datacenter = (text[: looks.LONGEST_ID] for text in (who.node_name, who.node_id, who.datacenter))
    why = shown(why, looks.LONGEST_ID)
    return Look(
        coverage, why, no_catalog, node, node_id, datacenter, (*troubles,), readable, present or {}, compares_all=True
    )


async def _self(agent: Consul) -> shapes.Self:
    return await agent.get("agent/self", shapes.Self)


def _holdings(services: Iterable[shapes.Service], checks: Iterable[shapes.Check]) -> Holdings:
    """The node's own checks may come with each namespace."""
    once = {(check.service_key, check.check_id): check for check in checks}
    return Holdings({service.key: service for service in services}, list(once.values()))


async def _held(agent: Consul, who: shapes.Identity, namespaces: Iterable[str]) -> Holdings:
    services, checks = [], []
    for namespace in namespaces:
        services += (await agent.get("agent/services", dict[str, shapes.Service], namespace)).values()
        checks += (await agent.get("agent/checks", dict[str, shapes.Check], namespace)).values()
    if any(check.node not in ("", who.node_name) for check in checks):
        raise _several_agents(agent)
    return _holdings(services, checks)


async def _listed(catalog: Consul, who: shapes.Identity, namespaces: Iterable[str]) -> Holdings:
    path, name = quote(who.node_name, safe=""), shown(who.node_name)
    entries, checks = [], list[shapes.Check]()
    try:
        for namespace in namespaces:
            entries.append(await catalog.get(f"catalog/node/{path}?consistent", shapes.NodeEntry | None, namespace))
            checks += await catalog.get(f"health/node/{path}?consistent", list[shapes.Check] | None, namespace) or []
    except Unreadable as error:
        if error.status and error.status < 500:
            raise
        raise _NoCatalog(f"The catalog cannot be read: {error}") from None
    entry = entries[0] if all(entries) else None
    if entry is None:
        if await catalog.may_read([("node", who.node_name)]) == [False]:
            raise Unreadable(f"The token lacks node:read on {name}, so the catalog shows it nothing of that node.")
        raise Unreadable(
            f"The catalog shows no node {name}. Likely its agent has not joined, the agent's own token lacks "
            "node:write, or this token has lost node:read."
        )
    if not entry.node.id and all(check.check_id != LIVENESS_CHECK for check in checks):
        raise Unreadable(f"The catalog's {name} is an external node, which no agent keeps.")
    if entry.node.id and who.node_id and entry.node.id != who.node_id:
        raise Unreadable(
            f"The catalog's {name} has another node ID than this agent. Likely two agents share the name, and "
            "this one's services never sync; or it belongs to another cluster."
        )
    return _holdings((service for each in entries for service in (each.services or {}).values()), checks)


def _several_agents(agent: Consul) -> Unreadable:
    return Unreadable(f"{agent.endpoint.url} leads to several agents in turn, likely through a load balancer.")
