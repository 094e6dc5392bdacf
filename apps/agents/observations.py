"""The words for what can be wrong with an agent."""

from datetime import datetime

from django.urls import reverse

from apps.agents.liveness import LATE, Liveness
from apps.agents.models import Agent, Contender, Host
from apps.agents.sessions import CLASH_EXPLAINED, Outcome
from apps.core.actor import Role
from apps.core.pages.cells import Button
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, comparison, facts


def retire_button(host: Host) -> Button:
    warning = f"Retire {host}? Its agent must join again to come back."
    return Button("Retire host", reverse("api:host-retire", args=[host.name]), Role.OPERATOR, warning).about(host.pk)


def maintenance_button(host: Host) -> Button:
    label = "Extend maintenance…" if host.maintenance else "Maintenance…"
    return Button(label, reverse("host-maintenance", args=[host.name]), Role.OPERATOR, method="get")


def revoke_button(agent: Agent, host: Host) -> Button:
    url = reverse("api:host-revoke", args=[host.name])
    return Button("Revoke agent", url, Role.OPERATOR, f"Lock out the agent of {host}?").about(agent.pk)


def ways_out(host: Host) -> list[Button]:
    """A host in maintenance is meant to come back."""
    return [maintenance_button(host), *([] if host.maintenance else [retire_button(host)])]


def absence(host: Host, agent: Agent | None) -> Cause:
    """The one cause behind all that follows from a host not reporting."""
    if agent is None or agent.silent_since is None:
        return Cause(f"no agent on {host.pk}", f"No agent vouches for {host}")
    # Someone stopped those that said goodbye, which is no reason for another host's crash at the same moment.
    key = f"{'shut down' if agent.said_goodbye else 'silent'} since {agent.silent_since.isoformat()}"
    if agent.liveness == Liveness.UNVERIFIED:
        return Cause(key, "Many hosts fell silent together: suspect the network")
    return Cause(key)


def silent(agent: Agent, period: float) -> Observation:
    host = agent.host
    status = "trimtab-agent status --data DIR"
    if agent.liveness == Liveness.UNVERIFIED:
        cause = (
            f"{host} stopped reporting together with over 30% of the fleet, which points to the network. "
            "Its services keep their last health, unverified."
        )
        remedy = "Check the network, firewall or proxy between the agents and this server."
    else:
        if agent.heard - max(agent.heard_in_step, agent.session_began) > LATE * period:
            what = "still sends heartbeats, but its reports do not arrive"
            remedy = f"A proxy's limit on request size can do this. For the reason, run there: {status}"
        elif not agent.said_goodbye:
            what = "has stopped sending heartbeats"
            remedy = (
                "Check that the host is up and can reach this server. If it is gone for good, retire it. "
                f"To see what its agent says, run there: {status}"
            )
        else:
            what = "was shut down"
            remedy = "Start the agent again. If the host is gone for good, retire it."
        cause = f"The agent on {host} {what}, so its services are no longer served as passing."
    evidence = facts({"Last report": _utc(agent.last_in_step), "Address": host.address, "Agent": agent.pk})
    actions = [] if agent.liveness == Liveness.UNVERIFIED and not host.maintenance else ways_out(host)
    if host.maintenance:
        remedy = f"Nothing yet: {host} is in maintenance {host.maintenance.term}. Start its agent before that ends."
    shared = absence(host, agent)
    return Observation(Kind.AGENT_SILENT, host.place, host.name, cause, remedy, shared, actions, evidence, [status])


def revoked(agent: Agent) -> Observation:
    host = agent.host
    return Observation(
        Kind.AGENT_SILENT,
        host.place,
        subject=host.name,
        cause=f"The agent of {host} is locked out, so nothing reports from there: {agent.revoked_why}.",
        remedy="Start its agent with a new --join secret and approve the takeover. If the host is gone, retire it.",
        shared_cause=absence(host, None),
        actions=ways_out(host),
        evidence=facts({"Last report": _utc(agent.last_in_step), "Address": host.address, "Agent": agent.pk}),
    )


def conflict(contender: Contender) -> Observation:
    host, holder = contender.host, contender.host.own_agent()
    warning = f"Let the machine at {contender.address} become {host}?"
    url = reverse("api:contender-approve", args=[contender.pk])
    no_holder = "only watched" if host.is_only_watched() else "revoked"
    return Observation(
        Kind.AGENT_CONFLICT,
        host.place,
        subject=host.name,
        cause=(
            f"A second machine claims to be {host}, and is refused: the agent {contender.agent_id} at "
            f"{contender.address} {CLASH_EXPLAINED[Outcome(contender.clash)]}."
        ),
        remedy=(
            f"If it is {host} or replaces it, approve the takeover. "
            "If not, stop it, empty its data folder and join it under a name of its own."
        ),
        shared_cause=Cause(f"conflict over {host.pk}"),
        actions=[Button("Approve takeover", url, Role.ADMIN, warning).about(contender.pk)],
        evidence=comparison(
            ("Holds the name", "Asks for it"),
            {"Agent": holder or no_holder, "Address": host.address, "Machine": holder.machine[:12] if holder else ""},
            {"Agent": contender.agent_id, "Address": contender.address, "Machine": contender.machine[:12]},
        ),
    )


def _utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
