"""One host's Consul node, for its page."""

from dataclasses import dataclass

from apps.agents.models import Host
from apps.consul import coverage
from apps.consul.coverage import CoverageBadge
from apps.consul.models import Cluster, Coverage, Node, Push
from apps.core import sight
from apps.core.extensions import HostCard


@dataclass(frozen=True)
class ConsulSummary:
    node: str
    cluster: Cluster | None  # None if only the host's pushes tell of it
    member_state: str
    coverage: CoverageBadge
    reason: str


def cards(host: Host) -> list[HostCard]:
    return [HostCard("about", "consul/host_card.html", summary)] if (summary := summarise(host)) else []


def summarise(host: Host) -> ConsulSummary | None:
    nodes = Node.objects.filter(agent__host=host, agent__revoked_at=None).select_related("cluster", "agent__host")
    if node := nodes.with_coverage().first():
        coverage.explain([node])
        return ConsulSummary(node.name, node.cluster, node.member, CoverageBadge(node.seen), node.reason)
    pushes = Push.objects.filter(sender__host=host, sender__revoked_at=None)
    if push := pushes.current().first():
        if sight.why_blind():
            return ConsulSummary(push.name, None, "", CoverageBadge(Coverage.UNOBSERVED), coverage.BLIND)
        return ConsulSummary(
            push.name, None, "", CoverageBadge(push.coverage), push.why or "This host pushes its view."
        )
    if push := pushes.first():
        return ConsulSummary(push.name, None, "", CoverageBadge(Coverage.UNOBSERVED), "This host has stopped pushing.")
    return None
