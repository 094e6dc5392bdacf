"""Joins the agents of watched tools to hosts: on the name, or on an alias that an admin sets."""

from datetime import datetime
from uuid import uuid4

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.agents.leaving import retire, withdraw
from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Alias, Environment, Host
from apps.core import audit
from apps.core.actor import SYSTEM, Actor
from apps.core.changes import touch, writing
from apps.core.validators import validate_name
from apps.findings.actions import end_mutes

MOST_ALIASES = 16


@writing()
def attach(kind: Agent.Kind, name: str) -> Agent:
    """The agent of this kind on the host known by this name. Either is made if it is missing.

    Raises ValidationError for a name that no host can have. Callers keep `version` and `last_seen` up to date.
    An agent is revoked when its host is retired, or merged into one that has such an agent; then attach again.
    """
    host = Host.objects.known_as(name) or _new_host(name, kind)
    agent = host.agents.filter(kind=kind, revoked_at=None).first()
    if agent is None:
        agent = Agent.objects.create(id=uuid4(), host=host, kind=kind, name=name[:253])
        touch(host.topic)
    return agent


@writing()
def set_liveness(agent: Agent, liveness: Liveness, since: datetime | None = None) -> None:
    """No change means no write. The finding for a silent one is its own app's to report."""
    if agent.liveness != liveness:
        agent.liveness = liveness
        agent.silent_since = None if liveness == Liveness.ALIVE else since or timezone.now()
        agent.save(update_fields=["liveness", "silent_since"])
        touch(agent.host.topic)


@writing()
def detach(agent: Agent, why: str) -> None:
    withdraw(agent, why)
    retire_if_abandoned(agent.host, why)


def retire_if_abandoned(host: Host, why: str) -> None:
    """A host that only watched agents spoke for leaves with the last, unless a person has set something on it."""
    is_bare = not (host.pinned or host.labels or host.maintenance or host.aliases.exists())
    if is_bare and host.is_only_watched() and not host.agents.filter(revoked_at=None).exists():
        retire(host, SYSTEM, why=why)


def set_aliases(host: Host, names: list[str], actor: Actor) -> None:
    """Watched agents follow their names, to this host or away from it. Both hosts' topics move."""
    wanted = {name.lower(): name for name in names}
    if len(wanted) > MOST_ALIASES:
        raise ValidationError(f"A host has at most {MOST_ALIASES} aliases.")
    for alias in Alias.objects.filter(host=host):
        if wanted.pop(alias.name.lower(), None) is None:
            alias.delete()
            for agent in host.agents.filter(name__iexact=alias.name, revoked_at=None):
                _move(agent, Host.objects.known_as(agent.name) or _new_host(agent.name, agent.kind))
    for name in wanted.values():
        validate_name(name)
        if other := Host.objects.known_as(name):
            _absorb(other, host, name, actor)
        Alias.objects.create(host=host, name=name)


def _absorb(other: Host, host: Host, name: str, actor: Actor) -> None:
    if other == host:
        raise ValidationError(f"{name} is this host's own name.")
    if other.name.lower() != name.lower():
        raise ValidationError(f"{name} is already an alias of {other}.")
    if not other.is_only_watched():
        raise ValidationError(f"{other} has a Trimtab agent. Make {host} an alias of that host, or retire it first.")
    if (other.pinned and other.environment != host.environment) or not other.labels.items() <= host.labels.items():
        raise ValidationError(f"{other} has a pin or labels that this host lacks. Make the two alike first.")
    if other.maintenance and not host.maintenance:
        raise ValidationError(f"{other} is in maintenance, and this host is not. Make the two alike first.")
    if other.aliases.exists():
        raise ValidationError(f"{other} has aliases of its own. Remove them first.")
    for agent in other.agents.filter(revoked_at=None):
        if not host.agents.filter(kind=agent.kind, revoked_at=None).exists():
            _move(agent, host)
    retire(other, actor, why=f"It is another name of {host}.")


def _move(agent: Agent, host: Host) -> None:
    touch(agent.host.topic, host.topic, agent.topic)
    Agent.objects.filter(pk=agent.pk).update(host=host)


def _new_host(name: str, kind: str) -> Host:
    validate_name(name)
    end_mutes(name, "A new host has its name.")
    host = Host.objects.create(name=name, environment=Environment.default())
    audit.record(SYSTEM, "host.join", host, host=name, kind=kind)
    return host
