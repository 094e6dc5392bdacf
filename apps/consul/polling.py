"""Polls the clusters that are due, and stores what comes in as it comes."""

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from apps.consul import ledger
from apps.consul.models import Cluster, Coverage, Node
from apps.consul.recording import Recorder
from apps.consul.rounds import Plan, news_of
from apps.core import clocks
from apps.core.changes import writing
from trimtab_agent.watch.consul.client import Unreadable


def poll_due_clusters() -> None:
    now = clocks.uptime()
    recorders, plans = {}, []
    for cluster in _claim(now):
        recorders[cluster.pk] = Recorder(cluster, now)
        try:
            plans.append(_plan(cluster))
        except Unreadable as error:
            recorders[cluster.pk].record([error])
    for batch in news_of(plans) if plans else ():
        for key in dict(batch):
            recorders[key].record([news for each, news in batch if each == key])


def _claim(now: float) -> list[Cluster]:
    """Of several workers, one gets each turn."""
    due = Cluster.objects.filter(Q(polled=None) | Q(polled__lte=now - settings.HEARTBEAT_SECONDS))
    if not due.exists():
        return []
    with writing():
        clusters = list(due)
        due.update(polled=now, polled_at=timezone.now())
    return clusters


def _plan(cluster: Cluster) -> Plan:
    nodes = list(Node.objects.filter(cluster=cluster).with_pushes())
    given = set(cluster.addresses)
    return Plan(
        cluster.pk,
        cluster.endpoint(),
        cluster.addresses,
        cluster.agent_port,
        reached_otherwise={node.name for node in nodes if node.is_pushed or node.url in given},
        failed_before={*cluster.unanswered, *(node.url for node in nodes if node.coverage == Coverage.UNOBSERVED)},
        failing={node.name: node.failing for node in nodes},
        look_asks={node.url: ledger.names_in(node.ledger) for node in nodes if node.url},
    )
