"""How much of a cluster is observed, and why not the rest."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.db.models import Count
from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.consul.models import Cluster, Coverage, Node, Push
from apps.core.pages.cells import Cell

NOT_YET = "It has not been looked at yet."
BLIND = "Trimtab itself cannot tell what is wrong now, so its last look proves nothing."
_BADGES: dict[str, tuple[str, str]] = {
    Coverage.OBSERVED: ("good", "observed"),
    Coverage.PARTIAL: ("warn", "in part"),
    Coverage.UNOBSERVED: ("warn", "not observed"),
    Coverage.EXTERNAL: ("plain", "no agent"),
}


class CoverageBadge(Cell):
    def html(self) -> SafeString:
        return format_html('<span class="badge {}">{}</span>', *_BADGES[self.text])


def count(clusters: Iterable[Any]) -> None:
    """Gives each cluster a `tally` of its nodes by coverage."""
    by_key = {cluster.pk: cluster for cluster in clusters}
    for cluster in by_key.values():
        cluster.tally = dict.fromkeys(Coverage.values, 0)
    nodes = Node.objects.filter(cluster__in=by_key).with_coverage().order_by()
    for key, seen, number in nodes.values_list("cluster", "seen").annotate(Count("pk")):
        by_key[key].tally[seen] = number


def counts(cluster: Any) -> dict[str, int]:
    if not hasattr(cluster, "tally"):
        count([cluster])
    return cluster.tally


def state(cluster: Cluster, tally: dict[str, int]) -> str:
    if cluster.problem or not (tally[Coverage.OBSERVED] or tally[Coverage.PARTIAL]):
        return Coverage.UNOBSERVED
    falls_short = cluster.gap or cluster.unanswered or tally[Coverage.PARTIAL] or tally[Coverage.UNOBSERVED]
    return Coverage.PARTIAL if falls_short else Coverage.OBSERVED


def reasons(cluster: Cluster) -> list[tuple[str, int]]:
    """Commonest first."""
    nodes = (
        Node.objects.filter(cluster=cluster).with_coverage().filter(seen__in=[Coverage.PARTIAL, Coverage.UNOBSERVED])
    )
    rows = nodes.filter(is_blind=False).values_list("why", flat=True)
    return Counter(why or NOT_YET for why in rows).most_common()


def explain(nodes: Iterable[Any]) -> None:
    """Gives each node, which must come `with_coverage`, a `reason`."""
    nodes = list(nodes)
    pushes = Push.objects.current().filter(node_id__in=[node.node_id for node in nodes if node.node_id])
    by_id = {push.node_id: push for push in pushes.select_related("sender__host")}
    for node in nodes:
        node.reason = _reason(node, by_id.get(node.node_id))


def _reason(node: Any, push: Push | None) -> str:
    if node.seen == Coverage.EXTERNAL:
        return "No agent keeps it, so only its checks are watched."
    if node.is_blind:
        return BLIND
    if node.seen == Coverage.OBSERVED:
        reason = "Its host pushes its view." if node.is_pushed else "It is polled."
    else:
        reason = "The cluster cannot be read." if node.cluster.problem else node.why or NOT_YET
    if push and push.sender.host != node.host:
        reason += f" The host {push.sender.host} pushes a view of it: give that host the alias {node.name}."
    elif push and push.why:
        reason += f" On its host: {push.why}"
    if node.host is None:
        reason += " It has no host, because no host can have its name or another node has that one."
    return reason
