"""Turns what has lasted into findings. It reads only stored looks, so being unable to look resolves nothing."""

from collections.abc import Iterator

from django.db.models import Q, QuerySet
from django.db.models.functions import Left

from apps.consul import observations, pushes
from apps.consul.endings import how_it_ended
from apps.consul.membership import mark_unverified
from apps.consul.models import Cluster, Coverage, Node, Push
from apps.consul.observations import Whereabouts
from apps.core.changes import snapshot
from apps.findings.actions import changes_in, store_changes
from apps.findings.models import Finding
from apps.findings.observations import Observation
from trimtab_agent.shared import looks

SOURCE = SCOPE = "consul"


def is_idle() -> bool:
    return not (
        Cluster.objects.exists() or Push.objects.exists() or Finding.objects.open().filter(scope=SCOPE).exists()
    )


def report_findings(ended: str = "") -> None:
    """`ended` says why whatever resolves now has done so."""
    pushes.drop_abandoned()
    pushes.note_overdue()
    with snapshot():
        # Of two with one identity the later stands, so a node that is both pushed and polled gives each finding once.
        seen = [*_pushed(), *_polled(), *_coverage()]
        changes = changes_in(SCOPE, seen, lambda finding: ended or how_it_ended(finding), SOURCE)
    store_changes(changes)
    mark_unverified()


def findings_of(cluster: Cluster) -> QuerySet[Finding]:
    """The open ones: of its nodes' hosts, of its nodes that have no host, and of the cluster itself."""
    hosts, prefix = cluster.nodes.filter(agent__revoked_at=None).values("agent__host__name"), f"{cluster}/"
    own = Q(start=prefix) | Q(subject=cluster.name)
    findings = Finding.objects.open().filter(scope=SCOPE).alias(start=Left("subject", len(prefix)))
    return findings.filter(Q(host__in=hosts) | Q(own, host=""))


def _polled() -> Iterator[Observation]:
    troubled = Push.objects.filter(has_findings=True).select_related("sender")
    pushed = {(push.sender.host_id, push.node_id): push.lasting for push in troubled}
    for node in Node.objects.filter(has_findings=True).select_related("cluster", "agent__host__environment"):
        own = pushed.get((node.host.pk, node.node_id), []) if node.host else []
        yield from observations.about_node(Whereabouts(node.name, node.host, node.cluster, node.url), node.lasting, own)


def _pushed() -> Iterator[Observation]:
    troubled = Push.objects.filter(Q(has_findings=True) | Q(is_unseen=True))
    polled = Node.objects.filter(node_id__in=troubled.exclude(node_id="").values("node_id"))
    twins = {node.node_id: node for node in polled.select_related("cluster", "agent__host")}
    cut_off: dict[str, list[Push]] = {}
    for push in troubled.select_related("sender__host__environment"):
        twin, host, troubles = twins.get(push.node_id), push.sender.host, push.lasting
        is_listed = twin is not None and not twin.cluster.problem
        is_polled = twin is not None and is_listed and twin.coverage == Coverage.OBSERVED
        if twin and twin.host != host:  # until an alias joins the two hosts, what polling sees is told of the other
            told = (*(looks.DIFFERENCES if is_polled else ()), *([looks.FAILING] if is_listed else ()))
            troubles = [trouble for trouble in troubles if trouble.kind not in told]
        yield from observations.about_node(Whereabouts(push.name, host), troubles)
        if not push.is_unseen or is_polled:
            continue
        if not push.no_catalog:
            yield observations.blind_push(push)
        elif twin is None or is_listed:  # else the cluster's own finding says it
            cut_off.setdefault(push.datacenter, []).append(push)
    yield from (observations.no_servers(datacenter, each) for datacenter, each in cut_off.items())


def _coverage() -> Iterator[Observation]:
    for cluster in Cluster.objects.all():
        nodes = Node.objects.filter(cluster=cluster, is_unseen=True, state=Node.State.ALIVE).with_pushes()
        rows = list(nodes.filter(is_pushed=False).values_list("name", "why", "agent__host__name"))
        unseen, hosts = [(name, why) for name, why, _ in rows], sorted(host for *_, host in rows if host)
        if observation := observations.about_coverage(cluster, unseen, hosts):
            yield observation
