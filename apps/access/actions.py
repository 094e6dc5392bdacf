import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.access import ownership
from apps.access.login import throttle
from apps.access.models import ACL_TOPIC, DEFAULT_TENANT, AclRole, Grantee, KeptSecret, Policy, Tenant, Token, User
from apps.core import audit
from apps.core.actor import NOBODY, Actor, Role
from apps.core.changes import touch, writing
from apps.core.errors import Conflict, Forbidden
from apps.core.extensions import app_hooks
from apps.core.models import Topic
from apps.core.validators import blaming
from trimtab_agent.shared.credentials import digest_of

SECRET_PREFIX = "ttk_"
SHORTEST_SECRET = 32
_DATACENTER_TOPIC = "datacenter/"


@writing()
def save_tenant(tenant: Tenant, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if Tenant.objects.filter(pk=tenant.pk).exclude(name=tenant.name).exists():
        raise ValidationError({"name": "A tenant cannot be renamed."})
    if tenant._state.adding and tenant.name != DEFAULT_TENANT == tenant.name.lower():
        raise ValidationError(
            {"name": f"The tenant {DEFAULT_TENANT} is built in, and names cannot differ only in case."}
        )
    audit.save(tenant, actor)


@writing()
def delete_tenant(tenant: Tenant, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    if tenant.name == DEFAULT_TENANT:
        raise Conflict(f"The tenant {tenant} owns what is launched for nobody in particular, and cannot be deleted.")
    held = {"user": tenant.users.count(), "token": tenant.tokens.filter(deleted_at=None).count()}
    for hooks in app_hooks():
        held |= hooks.tenant_holdings(tenant)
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
        follow_user(user, actor=actor)
        audit.save(user, actor)
        if password:
            throttle.clear(user.username)


def follow_user(user: User, *, actor: Actor) -> None:
    """Within the write that is about to save it: ends what the user's new standing no longer bears."""
    stored = User.objects.filter(pk=user.pk).first()
    if stored is None:
        return
    is_being_locked = stored.is_active and not user.is_active
    user.times_locked = stored.times_locked + is_being_locked
    if not user.authority.has_rights_of(stored.authority):
        why = f"{user} was locked." if is_being_locked else f"{user} was given the {user.role} role."
        ownership.cut_back(user, user.authority, why, actor=actor)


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
    ownership.cut_back(user, NOBODY, f"{user} was deleted.", actor=actor)
    audit.delete(user, actor)


def _keep_an_admin(leaving: User) -> None:
    """One who does not depend on the login proxy."""
    if list(User.objects.filter(role=Role.ADMIN, is_active=True, source=User.Source.LOCAL)[:2]) == [leaving]:
        raise Conflict(f"{leaving} is the last admin who can log in with a password. Make another first.")


@writing()
def save_policy(policy: Policy, *, actor: Actor) -> None:
    with _changing(policy, Token.objects.carrying(policy), actor):
        audit.save(policy, actor)


@writing()
def delete_policy(policy: Policy, *, actor: Actor) -> None:
    with _changing(policy, Token.objects.carrying(policy), actor):
        audit.delete(policy, actor)


@writing()
def save_acl_role(role: AclRole, *, actor: Actor, policies: Iterable[Policy] | None = None) -> None:
    """With `policies` None, they stay as they are."""
    with _changing(role, Token.objects.filter(acl_roles=role.pk), actor):
        _save_with_links(role, actor, policies=policies)


@writing()
def delete_acl_role(role: AclRole, *, actor: Actor) -> None:
    with _changing(role, Token.objects.filter(acl_roles=role.pk), actor):
        audit.delete(role, actor)


@writing()
def follow_datacenter_setting() -> None:
    """Rights can be held to a datacenter, so under another name every token's may differ. A topic keeps the last."""
    present = _DATACENTER_TOPIC + settings.DATACENTER
    last = Topic.objects.filter(name__startswith=_DATACENTER_TOPIC).order_by("index").last()
    if last is None:
        touch(present)
    elif last.name != present:
        touch(present, *(token.topic for token in Token.objects.filter(deleted_at=None)))


@contextmanager
def _changing(shared: Policy | AclRole, holders: QuerySet[Token], actor: Actor) -> Iterator[None]:
    """A change to what tokens carry is a change to each of them, for agents and services' verdicts to follow."""
    _require_reach(actor, holders)
    if isinstance(shared, Policy) and shared.is_built_in:
        raise Conflict(f"The policy {shared} is built in, and cannot be changed or deleted.")
    shared.modify_index = touch(ACL_TOPIC, *(token.topic for token in holders))
    if shared._state.adding:
        shared.create_index = shared.modify_index
    with _narrowing(holders, actor):
        yield


@contextmanager
def _narrowing(tokens: QuerySet[Token], actor: Actor) -> Iterator[None]:
    """Whatever these tokens lose meanwhile, the credentials that they made lose too."""
    before = {token: token.authority for token in ownership.makers_among(tokens)}
    yield
    for token, held in before.items():
        token.refresh_from_db()
        if not token.authority.has_rights_of(held):
            why = f"The token {token} {'was deleted' if token.deleted_at else 'lost rights'}."
            ownership.cut_back(token, token.authority, why, actor=actor)


def _save_with_links(row: Grantee, actor: Actor, **given: Iterable[Policy | AclRole] | None) -> None:
    """By the name of each relation: its new rows, in order, or None to keep them."""
    before = {name: [] if row._state.adding else row.in_order(getattr(row, name).order_by()) for name in given}
    after = {name: before[name] if rows is None else list(dict.fromkeys(rows)) for name, rows in given.items()}
    if isinstance(row, Token) and any(after.values()):
        row.require_no_job()
    row.link_order = [str(link.pk) for links in after.values() for link in links]
    changes: dict[str, object] = {
        name: {"from": sorted(map(str, before[name])), "to": sorted(map(str, after[name]))}
        for name in given
        if set(before[name]) != set(after[name])
    }
    audit.save(row, actor, also=changes)
    for name in changes:
        getattr(row, name).set(after[name])


@writing()
def save_token(
    token: Token,
    *,
    actor: Actor,
    policies: Iterable[Policy] | None = None,
    acl_roles: Iterable[AclRole] | None = None,
    secret: str = "",
    keep_secret: bool = False,
) -> None:
    """A new token gets its `secret` set. With `policies` or `acl_roles` None, they stay as they are.

    `keep_secret` stores the secret encrypted, unless the token reaches beyond Consul's API.
    """
    stored = None if token._state.adding else Token.objects.get(pk=token.pk)
    _require_reach(actor, [token, stored or token])
    _require_sound(token, stored)
    if stored is None:
        _free_id(token, actor)
        _give_secret(token, secret)
        ownership.note_maker(token, actor)
        token.create_index = touch()
    elif secret and digest_of(secret) != stored.digest:
        raise ValidationError({"secret": "A token's secret cannot be changed."})
    else:  # the caller's copy may be older than a lapse or a handover
        token.owner, token.parent, token.lapse = stored.owner, stored.parent, stored.lapse
    token.modify_index = touch(ACL_TOPIC, token.topic)
    with _narrowing(Token.objects.filter(pk=token.pk), actor):
        _save_with_links(token, actor, policies=policies, acl_roles=acl_roles)
    if keep_secret and (known := secret or token.secret) and not (token.is_privileged or token.is_anonymous):
        KeptSecret.objects.get_or_create(token=token, defaults={"value": known})
    if stored and not stored.actor.has_rights_of(token.actor) and ownership.outgrows_makers(token):
        ownership.hand_over(token, actor=actor)  # whoever gives it more than its makers have answers for it


def _require_sound(token: Token, stored: Token | None) -> None:
    if stored and stored.deleted_at:
        raise Conflict(f"The token {stored} was deleted.")
    if token.is_anonymous and (token.is_privileged or token.expires_at):
        raise Conflict("The anonymous token stands for every caller with no token. It can hold policies only.")
    if token.state == "expired" and (stored is None or stored.expires_at != token.expires_at):
        raise ValidationError({"expires_at": "This time has passed."})
    if stored and token.is_privileged and KeptSecret.objects.filter(token=stored).exists():
        raise Conflict(
            f'Any token with acl = "write" may have read the secret of {stored}, so it can have rights in '
            "Consul's API only. Make a new token for the others."
        )


def _free_id(token: Token, actor: Actor) -> None:
    """Terraform and Ansible make a token anew under the ID of one that has ended. That one's row moves aside."""
    ended = Token.objects.filter(pk=token.pk).first()
    if ended and ended.state != "active":
        delete_token(ended, actor=actor)
        ownership.renumber(ended)


def _give_secret(token: Token, secret: str) -> None:
    if secret and not (len(secret) >= SHORTEST_SECRET and secret.isascii() and secret.isprintable()):
        raise ValidationError({"secret": f"A secret must be at least {SHORTEST_SECRET} ASCII characters."})
    token.secret = secret or SECRET_PREFIX + secrets.token_urlsafe(32)
    token.digest = digest_of(token.secret)
    if Token.objects.filter(digest=token.digest).exists():
        raise ValidationError({"secret": "This secret has been used before, and one that ended stays ended."})


@writing()
def delete_token(token: Token, *, actor: Actor) -> None:
    token.refresh_from_db()
    _require_reach(actor, [token])
    if token.is_anonymous:
        raise Conflict("The anonymous token is built in. Take its policies away instead.")
    if token.deleted_at is None:
        token.deleted_at, token.deleted_by = timezone.now(), actor.name
        token.service_identities, token.node_identities, token.templated_policies = [], [], []
        with _narrowing(Token.objects.filter(pk=token.pk), actor):
            token.save()
            token.policies.clear()
            token.acl_roles.clear()
        KeptSecret.objects.filter(token=token).delete()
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
