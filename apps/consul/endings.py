"""Tells a finding that was cured from one that only went away."""

from apps.consul.ledger import MAINTENANCE, REMOVED
from apps.consul.models import Coverage, Node, Push, WatchedNode
from apps.core import clocks
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate
from trimtab_agent.shared import looks
from trimtab_agent.watch.text import shown

# Consul does not say who removed a service. Its reaper waits a minute at least, of which finding the fault takes some.
_SOONEST_REAPED = 30
_MAYBE_REAPED = "It was removed from Consul while it failed, perhaps by DeregisterCriticalServiceAfter."
_EXCUSES = {
    MAINTENANCE: Deliberate("It was put in maintenance, and no check was seen to pass."),
    REMOVED: Deliberate("Its failing check was removed from Consul, and was not seen to pass."),
}


def how_it_ended(finding: Finding) -> str:
    """Empty for a cure."""
    if finding.host:
        return _on_a_host(finding)
    if finding.kind == Kind.SOURCE_UNOBSERVED:
        return _of_a_cluster(finding)
    cluster, _, rest = finding.subject.partition("/")
    name, _, subject = rest.partition("/")
    if node := Node.objects.filter(cluster__name=cluster, name=name, agent=None).first():
        return _excuse(finding, subject, [node])
    return Deliberate("Its node has left the cluster, or now has a host.")


def _on_a_host(finding: Finding) -> str:
    nodes = list(Node.objects.filter(agent__host__name=finding.host, agent__revoked_at=None))
    pushes = list(Push.objects.filter(sender__host__name=finding.host))
    if not (nodes or pushes):
        return Deliberate(f"No Consul node is watched as {finding.host} any more.")
    is_compared = pushes or any(node.coverage != Coverage.UNOBSERVED for node in nodes)
    if not is_compared and finding.kind in (*looks.DIFFERENCES, looks.UNSEEN):
        return Deliberate(f"{finding.host} no longer pushes its view of Consul, and polling does not reach it.")
    return _excuse(finding, finding.subject, [*nodes, *pushes])


def _of_a_cluster(finding: Finding) -> str:
    watched = {
        *Push.objects.values_list("sender__host__name", flat=True),
        *Node.objects.filter(state=Node.State.ALIVE).values_list("agent__host__name", flat=True),
    }
    if gone := [host for host in finding.spans if host not in watched]:
        return Deliberate(f"{gone[0]} was not seen again: it has failed, or is no longer watched.")
    return ""


def _excuse(finding: Finding, subject: str, nodes: list[WatchedNode]) -> str:
    if finding.kind != Kind.CHECK_FAILING:
        return ""
    differences = (trouble for node in nodes for trouble in node.lasting if trouble.kind in looks.DIFFERENCES)
    if any(shown(trouble.subject) == subject for trouble in differences):
        return Deliberate("Its agent and the catalog now differ on it, which is a finding of its own.")
    excuse = next(filter(None, (node.endings.get(subject) for node in nodes)), "")
    if excuse == REMOVED and clocks.uptime() - finding.opened_uptime >= _SOONEST_REAPED:
        return _MAYBE_REAPED
    return _EXCUSES.get(excuse, "")
