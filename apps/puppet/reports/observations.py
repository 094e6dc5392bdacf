"""The words for what can be wrong with a Puppet site. Viewers and mail get them, so they hold nothing from a log."""

from dataclasses import replace

from django.conf import settings
from django.urls import reverse

from apps.agents.observations import ways_out
from apps.core.pages.cells import page_button
from apps.environments.classification.rules import EnvironmentChoice
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place, comparison, facts
from apps.puppet.models import Node, UnreadableReport

SOURCE = "puppet"
_RUN_PUPPET = "puppet agent --test"
_SHOW_FACTS = "puppet facts show"


def failed(node: Node) -> Observation:
    host, run = node.host, node.last_run
    if run.error:
        remedy = "Mend the code, or whatever Puppet Server needs to compile it. The run's log has the whole error."
    else:
        remedy = "The run's log has Puppet's message. Mend the host or the code."
    alike = run.summary.lower().replace(node.agent.name.lower(), "")  # a compile error names its node
    return Observation(
        Kind.RUN_FAILED,
        host.place,
        subject=host.name,
        cause=f"The last Puppet run on {host} failed: {run.summary}",
        remedy=f"{remedy} Then wait for its next run, or run there: {_RUN_PUPPET}",
        commands=[_RUN_PUPPET],
        shared_cause=Cause(f"puppet in {run.environment}: {alike}"),
        actions=[page_button("Open run", run.get_absolute_url())],
        evidence=facts({"Environment": run.environment, "Configuration": run.revision, "Events": ", ".join(run.tally)}),
    )


def facter_failed(node: Node) -> Observation:
    host = node.host
    return Observation(
        Kind.RUN_WARNING,
        host.place,
        subject=host.name,
        cause=f"In the last Puppet run on {host}, {node.facter_error}",
        remedy=f"Mend the fact. The run's log has Facter's message. To repeat it, run there: {_SHOW_FACTS}",
        commands=[_SHOW_FACTS],
        shared_cause=Cause(f"puppet: {node.facter_error}", "Facter logs errors in Puppet's runs"),
        actions=[page_button("Open run", node.last_run.get_absolute_url())],
    )


def drifting(seen: Observation) -> Observation:
    """Given Trimtab's own words for it."""
    guard = " Puppet counts every run of an exec with no guard: give it unless, onlyif or creates."
    return replace(seen, remedy=seen.remedy + guard) if seen.subject.startswith("Exec:") else seen


def silent(node: Node) -> Observation:
    host = node.host
    if node.silent_with_site:
        cause = f"Puppet's reports from {host} stopped along with much of the site's, so its state is unknown."
        remedy = (
            "Check that Puppet Server runs and reaches this server, and that the token in its reporturl is still "
            "valid. Its log gives the answer to each failed post."
        )
        shared, actions = (
            Cause("puppet site is silent", "Many Puppet nodes fell silent together: suspect Puppet Server"),
            [],
        )
    else:
        cause = f"Puppet on {host} has missed two runs, so its state is unknown."
        remedy = (
            "Check that the host is up, and that its Puppet agent runs and is not disabled. "
            "If it is gone for good, retire it."
        )
        shared, actions = Cause(f"puppet is silent on {node.pk}"), ways_out(host)
    evidence = {
        "Last report": f"{node.agent.last_seen:%Y-%m-%d %H:%M:%S} UTC, {node.last_run.state}",
        "Expected every": f"{settings.PUPPET_RUN_SECONDS:g} s",
        "Certname": node.agent.name,
    }
    return Observation(Kind.AGENT_SILENT, host.place, host.name, cause, remedy, shared, actions, facts(evidence))


def mismatched(node: Node, ran_in: str, choice: EnvironmentChoice) -> Observation:
    host, assigned = node.host, choice.environment
    return Observation(
        Kind.ENVIRONMENT_MISMATCH,
        host.place,
        subject=host.name,
        cause=f"Puppet on {host} last ran in {ran_in}, but the host belongs in {assigned}. {choice.why}",
        remedy=(
            f'Set "environment = {assigned}" in its puppet.conf, or make "trimtab-agent enc" Puppet Server\'s node '
            f"classifier. If {ran_in} is right, change the pin or rule."
        ),
        shared_cause=Cause(f"puppet in {ran_in} instead of {assigned}"),
        evidence=comparison(("Assigned", "Last run"), {"Environment": assigned}, {"Environment": ran_in}),
    )


def unreadable(newest: UnreadableReport) -> Observation:
    return Observation(
        Kind.SOURCE_UNOBSERVED,
        Place(),
        subject="Puppet's reports",
        cause=f"A report from Puppet could not be read, so its run is unknown. {newest.reason}",
        remedy="The list gives each reason. Mend the cause, then dismiss them.",
        shared_cause=Cause("unreadable puppet reports"),
        actions=[page_button("Open list", reverse("puppet-unreadable"))],
        evidence=facts({"Node": newest.node, "Posted by": newest.sender}),
    )
