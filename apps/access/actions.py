import secrets
from collections.abc import Iterable

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.access.login import throttle
from apps.access.models import DEFAULT_TENANT, ONE_JOB, Policy, Tenant, Token, User
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict, Forbidden
from apps.core.validators import blaming
from trimtab_agent.shared.credentials import digest_of

SECRET_PREFIX = "ttk_"
SHORTEST_SECRET = 32
ACL_TOPIC = "acl"  # moves the index even for a policy that no token carries


@writing()
def save_tenant(tenant: Tenant, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if Tenant.objects.filter(pk=tenant.pk).exclude(name=tenant.name).exists():
        raise ValidationError({"name": "A tenant cannot be renamed."})
    audit.save(tenant, actor)


@writing()
def delete_tenant(tenant: Tenant, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if tenant.name == DEFAULT_TENANT:
        raise Conflict(f"The tenant {tenant} owns what is launched for nobody in particular, and cannot be deleted.")
    held = {
        "user": tenant.users.count(),
        "token": tenant.tokens.filter(deleted_at=None).count(),
        "image": tenant.images.count(),
        "instance": tenant.instances.exclude(state="deleted").count(),
    }
    if left := [f"{count} {noun}{pluralize(count)}" for noun, count in held.items() if count]:
        raise Conflict(f"The tenant {tenant} still has {', '.join(left)}. Delete those first.")
    tenant.tokens.update(tenant=None)  # deleted tokens' rows stay
    audit.delete(tenant, actor)


def save_user(user: User, *, actor: Actor, password: str = "") -> None:
    actor.require(Role.ADMIN)
    if user.source == User.Source.PROXY:
        if password:
            raise ValidationError({"password": "A user of the login proxy has no password."})
        user.set_unusable_password()
    elif password or user._state.adding or User.objects.filter(pk=user.pk, source=User.Source.PROXY).exists():
        give_password(user, password)
    with writing():
        if not (user.is_active and user.role == Role.ADMIN and user.source == User.Source.LOCAL):
            _keep_an_admin(user)
        audit.save(user, actor)
        if password:
            throttle.clear(user.username)


def give_password(user: User, password: str) -> None:
    with blaming("password"):
        validate_password(password, user)
    user.set_password(password)


@writing()
def unblock_user(user: User, *, actor: Actor) -> int:
    """Returns how many failed logins were forgotten."""
    actor.require(Role.ADMIN)
    forgotten = throttle.clear(user.username)
    audit.record(actor, "user.unblock", user, failed_logins=forgotten)
    return forgotten


@writing()
def delete_user(user: User, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    _keep_an_admin(user)
    audit.delete(user, actor)


def _keep_an_admin(leaving: User) -> None:
    """One who does not depend on the login proxy."""
    if list(User.objects.filter(role=Role.ADMIN, is_active=True, source=User.Source.LOCAL)[:2]) == [leaving]:
        raise Conflict(f"{leaving} is the last admin who can log in with a password. Make another first.")


@writing()
def save_policy(policy: Policy, *, actor: Actor) -> None:
    holders = _holders_within_reach(policy, actor)
    policy.modify_index = touch(ACL_TOPIC, *(token.topic for token in holders))
    if policy._state.adding:
        policy.create_index = policy.modify_index
    audit.save(policy, actor)


@writing()
def delete_policy(policy: Policy, *, actor: Actor) -> None:
    touch(ACL_TOPIC, *(token.topic for token in _holders_within_reach(policy, actor)))
    audit.delete(policy, actor)


def _holders_within_reach(policy: Policy, actor: Actor) -> list[Token]:
    holders = list(Token.objects.filter(policies=policy.pk, deleted_at=None))
    _require_reach(actor, holders)
    if policy.is_built_in:
        raise Conflict(f"The policy {policy} is built in, and cannot be changed or deleted.")
    return holders


@writing()
def save_token(token: Token, *, actor: Actor, policies: Iterable[Policy] | None = None, secret: str = "") -> None:
    """A new token gets its `secret` set. With `policies` None, they stay as they are."""
    stored = None if token._state.adding else Token.objects.get(pk=token.pk)
    _require_reach(actor, [token, stored or token])
    if stored and stored.deleted_at:
        raise Conflict(f"The token {stored} was deleted.")
    if token.is_anonymous and (token.is_privileged or token.expires_at):
        raise Conflict("The anonymous token stands for every caller with no token. It can hold policies only.")
    if token.state == "expired" and (stored is None or stored.expires_at != token.expires_at):
        raise ValidationError({"expires_at": "This time has passed."})
    if stored is None:
        _give_secret(token, secret)
        token.created_by, token.create_index = actor.name, touch()
    token.modify_index = touch(ACL_TOPIC, token.topic)
    before = set(stored.policies.all()) if stored else set()
    after = before if policies is None else set(policies)
    if token.puppet and after:
        raise ValidationError({"puppet": ONE_JOB})
    change = {"from": sorted(map(str, before)), "to": sorted(map(str, after))}
    audit.save(token, actor, also={"policies": change} if before != after else None)
    token.policies.set(after)


def _give_secret(token: Token, secret: str) -> None:
    if secret and not (len(secret) >= SHORTEST_SECRET and secret.isascii() and secret.isprintable()):
        raise ValidationError({"secret": f"A secret must be at least {SHORTEST_SECRET} ASCII characters."})
    token.secret = secret or SECRET_PREFIX + secrets.token_urlsafe(32)
    token.digest = digest_of(token.secret)
    if Token.objects.filter(digest=token.digest).exists():
        raise ValidationError({"secret": "This secret has been used before."})


@writing()
def delete_token(token: Token, *, actor: Actor) -> None:
    token.refresh_from_db()
    _require_reach(actor, [token])
    if token.is_anonymous:
        raise Conflict("The anonymous token is built in. Take its policies away instead.")
    if token.deleted_at is None:
        token.deleted_at, token.deleted_by = timezone.now(), actor.name
        token.service_identities = []
        token.save(update_fields=["deleted_at", "deleted_by", "service_identities"])
        token.policies.clear()
        touch(ACL_TOPIC, token.topic)
        audit.record(actor, "token.delete", token)


def _require_reach(actor: Actor, tokens: Iterable[Token]) -> None:
    """`acl = "write"` must not become a way to gain, narrow or destroy a role."""
    if actor.has(Role.ADMIN):
        return
    if not actor.manages_acl:
        raise Forbidden('Permission denied: this needs the admin role, or a policy with acl = "write".')
    if any(token.is_privileged for token in tokens):
        raise Forbidden("Permission denied: this would change a token that carries a role, which only an admin may.")
