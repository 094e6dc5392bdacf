"""The changes that an agent itself asks for: joining, and opening or closing a session."""

import hmac
import re
from fnmatch import fnmatchcase
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from apps.agents.leaving import withdraw
from apps.agents.liveness import Clock
from apps.agents.models import DEFAULT_ENVIRONMENT, Agent, Contender, Environment, Host, JoinToken
from apps.agents.sessions import CLASH_EXPLAINED, Holder, Outcome, judge_hello
from apps.core import audit, clocks
from apps.core.actor import Actor
from apps.core.changes import touch, writing
from apps.core.extensions import app_hooks
from apps.findings.actions import end_mutes
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import sha256
from trimtab_agent.shared.text import HOST_NAME, HOST_NAME_RULE, quoted

MOST_CONTENDERS = 5


class TurnedAway(Exception):
    def __init__(self, code: str, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.failure = wire.Failure(code, message)
        self.status = status


def enrol(request: wire.Enrol, address: str) -> wire.Welcome:
    with writing():
        agent = Agent.objects.filter(pk=request.agent_id).first()
        if agent and not agent.revoked_at and hmac.compare_digest(agent.digest, sha256(request.secret)):
            return _welcome(agent.host)  # the first reply was lost
        if agent:
            raise TurnedAway(wire.JOIN_REFUSED, "This agent ID has been used. Empty the data folder and join again.")
        token = _usable_token(request)
        host = Host.objects.known_as(request.name)
        if host is None or host.is_only_watched():
            _require_free_name(request.name, host, token)
        if host is None:
            end_mutes(request.name, "A new host has its name.")
            return _admit(request, token, Host(name=request.name, environment=Environment.default()), address)
        if host.is_only_watched() and _moves_no_right(token, host):
            return _admit(request, token, host, address)
        contender = _note_contender(host, request.agent_id, "", request.machine, address, Outcome.NAME_TAKEN)
        if contender.approved_by:
            for agent in host.agents.own():
                withdraw(agent, f"{contender.approved_by} let the agent {request.agent_id} take the host over")
            contender.delete()
            return _admit(request, token, host, address)
        if host.is_only_watched():
            holder = "a watched host whose environment or labels differ from the join token's"
        else:
            holder = f"the agent {host.own_agent() or 'that was revoked'}"
    raise TurnedAway(
        wire.CONFLICT,
        f"The name {host} belongs to {holder}, and this is the agent {request.agent_id}. "
        f"Join under another --name, or have an admin approve the takeover at {_page(host)}",
    )


def has_credentials(request: wire.Enrol) -> bool:
    """Whether its join token is usable, or it may be asking again for a lost reply."""
    token = JoinToken.objects.filter(digest=sha256(request.join_key)).first()
    enrolled = Agent.objects.filter(pk=request.agent_id, digest=sha256(request.secret))
    return bool(token and token.state == "usable") or enrolled.exists()


def _require_free_name(name: str, host: Host | None, token: JoinToken) -> None:
    names = [host.name, *host.alias_names] if host else [name]
    environment = host.environment.name if host and not token.environment else token.environment_name
    for hooks in app_hooks():
        if refusal := hooks.join_refusal(names, environment):
            raise TurnedAway(wire.CONFLICT, refusal)


def _moves_no_right(token: JoinToken, host: Host) -> bool:
    """The agent gains nothing that its token would not give a new host, and Puppet's classification stays."""
    if (token.environment_name, token.labels) == (host.environment.name, host.labels):
        return True
    is_bare = host.environment.name == DEFAULT_ENVIRONMENT and not (host.pinned or host.labels)
    return is_bare and not host.agents.filter(kind=Agent.Kind.PUPPET, revoked_at=None).exists()


def _usable_token(request: wire.Enrol) -> JoinToken:
    token = JoinToken.objects.filter(digest=sha256(request.join_key)).first()
    if token is None or token.state != "usable":
        problem = f"The join token is {token.state if token else 'unknown'}. Make a new one in the console."
    elif not re.fullmatch(HOST_NAME, request.name):
        problem = f"The name {quoted(request.name)} cannot be used; a name is {HOST_NAME_RULE}. Pass --name."
    elif token.name and not fnmatchcase(request.name.lower(), token.name.lower()):
        problem = f"The join token is for the name {quoted(token.name)}, not {quoted(request.name)}."
    else:
        return token
    raise TurnedAway(wire.JOIN_REFUSED, problem, 403)


def _admit(request: wire.Enrol, token: JoinToken, host: Host, address: str) -> wire.Welcome:
    if token.environment:
        host.environment, host.pinned = token.environment, True
    host.labels, host.address = host.labels | token.labels, address
    host.save()
    token.uses += 1
    token.save(update_fields=["uses"])
    agent = Agent.objects.create(
        id=request.agent_id, host=host, digest=sha256(request.secret), join_token=token, machine=request.machine
    )
    touch(agent.topic, host.topic)
    audit.record(Actor("token", str(token)), "host.join", host, host=host.name, agent=agent.pk, address=address)
    return _welcome(host)


def open_session(agent_id: UUID, hello: wire.Hello, address: str) -> wire.Welcome:
    with writing():
        agent = Agent.objects.select_related("host__environment").get(pk=agent_id)
        host = agent.host
        if agent.ousted_place and hello.place == agent.ousted_place:
            problem = f"An admin let a copy of this agent take {host} over. To join again, use a new --join secret."
            raise TurnedAway(wire.REVOKED, problem, 403)
        contender = host.contenders.filter(agent_id=agent_id, place=hello.place).first()
        outcome = _judge(hello, agent, contender)
        if outcome == Outcome.ACCEPT:
            if contender and contender.approved_by and hello.place != agent.place:
                agent.ousted_place = agent.place
            if contender:
                contender.delete()
            _hand_session(agent, hello, address)
            return _welcome(host)
        _note_contender(host, agent_id, hello.place, hello.machine, address, outcome)
    if outcome == Outcome.WAIT:
        raise TurnedAway(wire.WAIT, f"Waiting to be sure that the last agent of {host} has stopped.")
    raise TurnedAway(
        wire.CONFLICT,
        f"This machine is refused as {host}: it {CLASH_EXPLAINED[outcome]}. Empty its data folder and join under "
        f"another name, or have an admin approve the takeover at {_page(host)}",
    )


def _judge(hello: wire.Hello, agent: Agent, contender: Contender | None) -> Outcome:
    if contender and contender.approved_by:
        return Outcome.ACCEPT
    # A copy that has been caught stays refused when the original stops. The holder's own place is never a copy.
    if contender and contender.clash and hello.place != agent.place:
        return Outcome(contender.clash)
    holder = Holder(agent.session, agent.run, agent.machine, agent.place, max(agent.heard, agent.session_began))
    clock = Clock(clocks.listened(), settings.HEARTBEAT_SECONDS)
    return judge_hello(hello, holder, contender.began_asking if contender else None, clock)


def _hand_session(agent: Agent, hello: wire.Hello, address: str) -> None:
    agent.session, agent.run, agent.machine, agent.place = hello.session, hello.run, hello.machine, hello.place
    agent.version, agent.session_at, agent.session_began = hello.version, timezone.now(), clocks.listened()
    agent.abilities = list(hello.abilities)
    said = ("session", "run", "machine", "place", "version", "abilities")
    agent.save(update_fields=[*said, "ousted_place", "session_at", "session_began"])
    touch(agent.topic)
    if agent.host.address != address:
        agent.host.address = address
        Host.objects.filter(pk=agent.host_id).update(address=address)
        touch(agent.host.topic)


@writing()
def close_session(agent: Agent) -> None:
    if Agent.objects.filter(pk=agent.pk, session=agent.session).update(session=""):
        touch(agent.topic)


def _note_contender(host: Host, agent_id: UUID, place: str, machine: str, address: str, clash: Outcome) -> Contender:
    latest: dict[str, object] = {"machine": machine, "address": address, "clash": clash.value}
    latest |= {"last_asked": timezone.now(), "heard": clocks.listened()}
    contender = host.contenders.filter(agent_id=agent_id, place=place).first()
    if contender is None and host.contenders.count() >= MOST_CONTENDERS:
        return Contender(**latest)  # enough are on show already
    return host.contenders.update_or_create(agent_id=agent_id, place=place, defaults=latest)[0]


def _welcome(host: Host) -> wire.Welcome:
    return wire.Welcome(host.name, host.environment.name, settings.HEARTBEAT_SECONDS, settings.DATACENTER, host.address)


def _page(host: Host) -> str:
    return settings.PUBLIC_URL + host.get_absolute_url()
