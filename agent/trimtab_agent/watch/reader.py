"""One look at one Consul agent."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import quote

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.shared.services import LIVENESS_CHECK
from trimtab_agent.watch import shapes
from trimtab_agent.watch.client import Consul, Unreadable
from trimtab_agent.watch.comparison import Holdings, differences, failing_checks, still_there
from trimtab_agent.watch.rights import service_rights
from trimtab_agent.watch.text import shown


@dataclass(frozen=True)
class Patience:
    """A difference counts only if it is there in each of so many readings, so far apart."""

    readings: int
    pause: float
    limit: float  # for the whole look


ONE_OF_MANY_LOOKS = Patience(readings=3, pause=0.2, limit=9)
THE_ONLY_LOOK = Patience(readings=7, pause=0.5, limit=30)


class _NoCatalog(Unreadable):
    pass


async def look_at(
    agent: Consul, catalog: Consul, patience: Patience, ask_about: Collection[str] = (), expected: str = ""
) -> Look:
    """`expected` is the node that should answer. The look says of each service in `ask_about` if it could see it."""
    who = shapes.Identity("")
    try:
        async with asyncio.timeout(patience.limit):
            who = await _identity(agent)
            if expected and who.node_name != expected:
                raise Unreadable(f"{agent.endpoint.url} leads to another agent, {shown(who.node_name)}.")
            return await _compare(agent, catalog, who, patience, ask_about)
    except TimeoutError:
        return _look(who, looks.UNOBSERVED, f"{agent.endpoint.url} did not answer in time.")
    except Unreadable as error:
        return _look(who, looks.UNOBSERVED, str(error), no_catalog=isinstance(error, _NoCatalog))


async def _compare(
    agent: Consul, catalog: Consul, who: shapes.Identity, patience: Patience, ask_about: Collection[str]
) -> Look:
    held = await _held(agent, who)
    listed = await _listed(catalog, who)
    found = differences(held, listed)
    # Agent, catalog, agent, and again: a sync in flight is in neither reading for long.
    for reading in range(patience.readings):
        if found and reading:
            await asyncio.sleep(patience.pause)
            listed = await _listed(catalog, who)
        if found:
            held = await _held(agent, who)
            found = still_there(found, differences(held, listed))
    if found and await _identity(agent) != who:
        raise _several_agents(agent)
    found += failing_checks(listed.checks)

    rights = await service_rights(agent, catalog, {*ask_about, *(name for each in found for name in each.names)})
    readable = rights.readable
    if readable is None:  # then only what it saw is known to be readable
        readable = frozenset(name for each in listed.services.values() for name in (each.id, each.service))
    else:
        found = [trouble for trouble in found if trouble.names <= readable]
    if len(found) > looks.MOST_TROUBLES:
        why = f"More than {looks.MOST_TROUBLES} things are wrong there, and only those are listed."
        return _look(who, looks.PARTIAL, why, troubles=found[: looks.MOST_TROUBLES])
    if rights.gap:
        return _look(who, looks.PARTIAL, rights.gap, troubles=found, readable=readable.intersection(ask_about))
    return _look(who, looks.OBSERVED, troubles=found)


def _look(
    who: shapes.Identity,
    coverage: looks.Coverage,
    why: str = "",
    *,
    no_catalog: bool = False,
    troubles: Iterable[Trouble] = (),
    readable: frozenset[str] = frozenset(),
) -> Look:
    node, node_id, datacenter = (text[: looks.LONGEST_ID] for text in (who.node_name, who.node_id, who.datacenter))
    return Look(coverage, shown(why, looks.LONGEST_ID), no_catalog, node, node_id, datacenter, (*troubles,), readable)


async def _identity(agent: Consul) -> shapes.Identity:
    return (await agent.get("agent/self", shapes.Self)).config


async def _held(agent: Consul, who: shapes.Identity) -> Holdings:
    services = await agent.get("agent/services", dict[str, shapes.Service])
    checks = list((await agent.get("agent/checks", dict[str, shapes.Check])).values())
    if any(check.node not in ("", who.node_name) for check in checks):
        raise _several_agents(agent)
    return Holdings({service.id: service for service in services.values()}, checks)


async def _listed(catalog: Consul, who: shapes.Identity) -> Holdings:
    path, name = quote(who.node_name, safe=""), shown(who.node_name)
    try:
        entry = await catalog.get(f"catalog/node/{path}?consistent", shapes.NodeEntry | None)
        checks = await catalog.get(f"health/node/{path}?consistent", list[shapes.Check] | None) or []
    except Unreadable as error:
        if error.status and error.status < 500:
            raise
        raise _NoCatalog(f"The catalog cannot be read: {error}") from None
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
    return Holdings({service.id: service for service in (entry.services or {}).values()}, checks)


def _several_agents(agent: Consul) -> Unreadable:
    return Unreadable(f"{agent.endpoint.url} leads to several agents in turn, likely through a load balancer.")
