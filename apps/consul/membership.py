"""Keeps a cluster's nodes, and their hosts, in step with a census."""

import contextlib
from collections.abc import Sequence

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.utils import timezone

from apps.agents import watched
from apps.agents.liveness import Liveness
from apps.agents.models import Agent
from apps.consul import ledger
from apps.consul.models import Cluster, Node
from apps.core.changes import writing
from trimtab_agent.shared import looks
from trimtab_agent.watch.consul.census import EXTERNAL, Census, Resident
from trimtab_agent.watch.text import shown


def follow_census(cluster: Cluster, census: Census, residents: Sequence[Resident], at: float) -> None:
    """Takes in these of its residents."""
    named = {shown(each.name): each for each in residents}
    known = {node.name: node for node in cluster.nodes.filter(name__in=named).select_related("agent__host")}
    for name, resident in named.items():
        node = known.get(name) or cluster.nodes.create(name=name, state=resident.state)
        # No look will come to end what was suspected of an agent that is no longer there.
        kept = [each for each in node.ledger if resident.state != EXTERNAL or each.trouble.kind == looks.FAILING]
        suspicions = ledger.advance(kept, resident.troubles, census.would_show, at, settings.HEARTBEAT_SECONDS)
        node.keep(
            suspicions,
            at,
            **node.endings_with(suspicions, resident.check_ids),
            node_id=shown(resident.node_id),
            address=shown(resident.address),
            state=resident.state,
        )
        _join_host(node)
    # Like heartbeats, this is one statement, with no topic.
    alive = cluster.nodes.filter(name__in=named, state=Node.State.ALIVE)
    Agent.objects.filter(pk__in=alive.values("agent")).update(last_seen=timezone.now())


def departed(cluster: Cluster, census: Census) -> list[int]:
    """The keys of those nodes. Unless the census has every node, a missing one may only be hidden."""
    present = {shown(each.name) for each in census.residents}
    known = cluster.nodes.values_list("pk", "name") if census.has_every_node else ()
    return [key for key, name in known if name not in present]


def mark_unverified() -> None:
    """The finding for nodes that cannot be looked at belongs to no host. This keeps theirs from reading as healthy."""
    unreadable = [cluster.pk for cluster in Cluster.objects.all() if cluster.falls_short]
    members = Node.objects.filter(state=Node.State.ALIVE, agent__isnull=False)
    blind = members.filter(Q(is_unseen=True) | Q(cluster__in=unreadable)).with_pushes().filter(is_pushed=False)
    agents, unseen = Agent.objects.filter(kind=Agent.Kind.CONSUL), Q(pk__in=blind.values("agent"))
    for moved, liveness in (
        (agents.filter(unseen, liveness=Liveness.ALIVE), Liveness.UNVERIFIED),
        (agents.filter(~unseen, liveness=Liveness.UNVERIFIED), Liveness.ALIVE),
    ):
        if moved.exists():
            with writing():
                moved.update(liveness=liveness)


def forget(node: Node, why: str) -> None:
    if node.agent and not node.agent.revoked_at:
        watched.detach(node.agent, why)
    node.delete()


def _join_host(node: Node) -> None:
    agent = node.agent if node.host else None
    if node.state == Node.State.EXTERNAL:
        if agent:
            watched.detach(agent, "it is no longer a member of its Consul cluster")
        agent = None
    elif agent is None:
        with contextlib.suppress(ValidationError):  # no host can have its name
            agent = watched.attach(Agent.Kind.CONSUL, node.name)
        if agent and Node.objects.filter(agent=agent).exists():
            agent = None
    if node.agent != agent:
        node.agent = agent
        node.save(update_fields=["agent"])
    if agent and node.state != Node.State.ALIVE:
        watched.set_liveness(agent, Liveness.SILENT)
    elif agent and agent.liveness == Liveness.SILENT:
        watched.set_liveness(agent, Liveness.ALIVE)
