"""Reports on each node, again whenever its runs, its host or the rules change."""

from collections.abc import Iterator
from functools import partial

from django.db.models import F

from apps.agents.liveness import Liveness
from apps.agents.models import HOST_TOPIC, Agent
from apps.core.batches import batches
from apps.core.changes import following, writing
from apps.environments.classification import membership
from apps.environments.models import RULES_TOPIC, Run
from apps.environments.runs.health import drift
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation
from apps.puppet.models import Node
from apps.puppet.models.reports import NodeQuerySet
from apps.puppet.parsing.report import USES_THE_CACHE
from apps.puppet.reports import observations
from trimtab_agent.shared import runs

_HOSTS_IN_A_QUERY = 500
_NODES_IN_A_WRITE = 20


def report_on(node: Node) -> None:
    observed = [] if node.agent.revoked_at else list(_observe(node))
    ended, undecided = partial(_how_it_ended, node), partial(_was_not_tried, node)
    report(f"puppet/{node.pk}", observed, ended, observations.SOURCE, undecided)


def _observe(node: Node) -> Iterator[Observation]:
    """Silence mends nothing, so what the last run opened stays open."""
    if node.agent.liveness != Liveness.ALIVE:
        yield observations.silent(node)
    if node.last_run.state == runs.FAILED:
        yield observations.failed(node)
    if node.facter_error:
        yield observations.facter_failed(node)
    yield from map(observations.drifting, drift(node.host, node.runs()))
    # With no catalog, a node has not learnt its environment, and reports whichever it asked for.
    applied = node.last_run if node.last_run.resources else node.runs().filter(resources__gt=0).first()
    if applied and applied.environment:
        choice = membership.explain_name(node.agent.name)
        if choice.is_assigned and choice.environment != applied.environment:
            yield observations.mismatched(node, applied.environment, choice)


def _last_failure(node: Node) -> Run | None:
    return node.runs().filter(state=runs.FAILED).first()


def _was_not_tried(node: Node, finding: Finding) -> bool:
    """A run with --tags, outside a schedule or on a cached catalog can pass by leaving out what failed."""
    if finding.kind != Kind.RUN_FAILED or node.agent.revoked_at or finding.host != node.host.name:
        return False
    if (failed := _last_failure(node)) is None:
        return False
    if failed.error:
        return USES_THE_CACHE in node.last_run.warnings and USES_THE_CACHE not in failed.warnings
    return not _resources(failed, runs.FAILED).isdisjoint(_resources(node.last_run, runs.SKIPPED))


def _resources(run: Run, status: str) -> set[tuple[str, str]]:
    return {(event["type"], event["path"]) for event in run.events if event["status"] == status}


def _how_it_ended(node: Node, finding: Finding) -> str:
    if node.agent.revoked_at:
        return Deliberate(f"Its Puppet agent is no longer watched: {node.agent.revoked_why}.")
    if finding.host != node.host.name:
        return Deliberate(f"Its Puppet agent now belongs to {node.host}.")
    if finding.kind == Kind.RUN_FAILED and node.last_run.noop:
        failed = _last_failure(node)
        if not (failed and (failed.error or failed.noop)):  # those, a run in noop does try again
            return "Its last run was in noop, and did not fail."
    if finding.kind == Kind.RUN_WARNING and node.last_run.error:
        return "Its last run broke off, perhaps before Facter ran."
    return ""


def bring_runs_along(agent: Agent) -> None:
    """After an alias has moved it to another host. They all move together, so one of them tells."""
    of_agent = Run.objects.filter(agent=agent)
    if of_agent.values_list("host", flat=True).first() not in (None, agent.host_id):
        of_agent.update(host=agent.host_id)


def follow_hosts_and_rules() -> None:
    with following("puppet-hosts", HOST_TOPIC) as changed:
        for hosts in batches(changed, _HOSTS_IN_A_QUERY):
            _judge_again(Node.objects.filter(agent__host__in=hosts))
    # A rule can give a host the environment that it had by default, and then no host's topic moves.
    with following("puppet-rules", RULES_TOPIC) as changed:
        if changed:
            agreeing = {"last_run__environment": F("agent__host__environment__name"), "last_run__resources__gt": 0}
            _judge_again(Node.objects.exclude(**agreeing))


def _judge_again(nodes: NodeQuerySet) -> None:
    for batch in in_batches(nodes):
        with writing():
            for node in batch:
                bring_runs_along(node.agent)
                report_on(node)
                if node.agent.revoked_at:
                    node.delete()


def in_batches(nodes: NodeQuerySet) -> Iterator[NodeQuerySet]:
    """Each is read only when it is used, so under the lock it leaves out a node that no longer matches."""
    for keys in batches(list(nodes.values_list("pk", flat=True)), _NODES_IN_A_WRITE):
        yield nodes.in_full().filter(pk__in=keys)
