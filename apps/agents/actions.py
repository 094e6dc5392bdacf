import secrets

from django.core.exceptions import ValidationError
from django.db.models import ProtectedError
from django.utils import timezone

from apps.access.ownership import note_maker
from apps.agents import pinning, watched
from apps.agents.leaving import retire, withdraw
from apps.agents.models import DEFAULT_ENVIRONMENT, Contender, Environment, Host, JoinToken
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict
from apps.core.validators import blaming
from trimtab_agent.shared.credentials import JOIN_PREFIX, join_secret, sha256


@writing()
def save_environment(environment: Environment, *, actor: Actor) -> None:
    actor.require_deploy(environment.name)
    if not environment._state.adding and Environment.objects.get(pk=environment.pk).name != environment.name:
        raise ValidationError({"name": "An environment cannot be renamed: routes, silences and tokens name it."})
    audit.save(environment, actor)


@writing()
def delete_environment(environment: Environment, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if environment.name == DEFAULT_ENVIRONMENT:
        raise Conflict("The default environment is where hosts go when nothing pins them. It cannot be deleted.")
    environment.hosts.exclude(retired_at=None).update(environment=Environment.default())
    spent = [token.pk for token in JoinToken.objects.filter(environment=environment) if token.state != "usable"]
    JoinToken.objects.filter(pk__in=spent).update(environment=None)
    try:
        audit.delete(environment, actor)
    except ProtectedError:
        raise Conflict(
            f"Hosts, rules or usable join tokens still name {environment}. Move or remove them first."
        ) from None


@writing()
def create_join_token(token: JoinToken, *, actor: Actor, environment: str | None = None) -> None:
    """Sets the token's `secret`. An environment that does not exist yet is made."""
    actor.require_deploy(environment or DEFAULT_ENVIRONMENT)
    token.environment = found_or_made(environment, actor) if environment else None
    if token.needs_admin:
        actor.require(Role.ADMIN)
    if token.state == "expired":
        raise ValidationError({"expires_at": "This time has passed."})
    note_maker(token, actor)
    key = JOIN_PREFIX + secrets.token_urlsafe(24)
    token.digest, token.secret = sha256(key), join_secret(key, pinning.fingerprint())
    audit.save(token, actor)


def found_or_made(name: str, actor: Actor) -> Environment:
    environment = Environment.objects.filter(name=name).first() or Environment(name=name)
    with blaming("environment"):
        save_environment(environment, actor=actor)
    return environment


@writing()
def revoke_join_token(token: JoinToken, *, actor: Actor) -> None:
    """Hosts that have joined with it stay."""
    actor.require_deploy(token.environment_name)
    if JoinToken.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(actor, "join-token.revoke", token)


@writing()
def save_host(host: Host, *, actor: Actor, pin: Environment | None, aliases: list[str] | None = None) -> None:
    """Saves its labels, and pins it to an environment or, with None, unpins it. With None, its aliases stay."""
    stored = Host.objects.get(pk=host.pk)
    actor.require_deploy(stored.environment.name)
    if pin is None:  # rules then put it anywhere that its labels say
        actor.require(Role.ADMIN)
    host.environment = pin or (Environment.default() if stored.pinned else stored.environment)
    host.pinned = pin is not None
    actor.require_deploy(host.environment.name)
    before = host.alias_names
    if aliases is not None and sorted(aliases) != sorted(before):
        actor.require(Role.ADMIN)  # an alias gives a Puppet node this host's environment and classes
        with blaming("aliases"):
            watched.set_aliases(host, aliases, actor)
        host.refresh_from_db(fields=["aliases"])
        audit.record(actor, "host.alias", host, host=host.name, aliases={"from": before, "to": sorted(aliases)})
    audit.save(host, actor, host=host.name)
    touch(host.topic)


@writing()
def revoke_host(host: Host, *, actor: Actor) -> None:
    """Stops trusting its agent. The host stays, and its services are no longer served as passing."""
    actor.require(Role.OPERATOR)
    for agent in host.agents.own():
        withdraw(agent, f"{actor.name} revoked it")
        audit.record(actor, "host.revoke", host, host=host.name, agent=agent.pk)


@writing()
def retire_host(host: Host, *, actor: Actor) -> None:
    """Takes it out of the fleet for good, with its services and its findings, and frees its name."""
    actor.require(Role.OPERATOR)
    retire(host, actor)


@writing()
def approve_takeover(contender: Contender, *, actor: Actor) -> None:
    """The contender becomes the host the next time it asks, which it does every few seconds."""
    host = contender.host
    actor.require_deploy(host.environment.name)
    host.contenders.exclude(pk=contender.pk).update(approved_by="")
    if not host.contenders.filter(pk=contender.pk).update(approved_by=actor.name):
        raise Conflict("That machine has stopped asking.")
    audit.record(actor, "host.takeover", host, host=host.name, agent=contender.agent_id, address=contender.address)
