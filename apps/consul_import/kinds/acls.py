"""Policies, ACL roles and tokens, which keep their IDs."""

import uuid
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC
from typing import Any

import msgspec
from django.conf import settings
from django.db.models import QuerySet
from msgspec.structs import replace

from apps.access import actions, grants, models
from apps.access.consul import bodies, shapes
from apps.consul_import.kinds.base import Copier, as_fields, digest
from apps.consul_import.models import Copy
from apps.core.errors import Conflict, Refusal
from apps.core.questions import listed
from trimtab_agent.shared.consul_import import ANONYMOUS_ID, Grantee, Link, Policy, Role, Token
from trimtab_agent.shared.credentials import digest_of


class _AclCopier(Copier):
    def _require_same_reach(self, scopes: Iterable[Sequence[str] | None]) -> None:
        """Under another name it would lose rules, `deny` among them, or gain those of another datacenter."""
        theirs, ours = self.batch.datacenter, settings.DATACENTER
        if any(scope and (theirs in scope) != (ours in scope) for scope in scopes):
            raise Conflict(f"Its rights depend on the datacenter's name. Set TRIMTAB_DATACENTER={theirs} first.")

    def _require_unused(self, **holders: QuerySet) -> None:
        """By kind. A plan has not yet changed or deleted those that were copied."""
        names = []
        for kind, rows in holders.items():
            copied = set(Copy.objects.filter(kind=kind).values_list("name", flat=True)) if self.batch.plan else set()
            names += [str(row) for row in rows if str(row.pk) not in copied]
        if names:
            raise Conflict(f"In Trimtab it is still carried by {listed(names)}.")


class Policies(_AclCopier):
    shape = Policy

    def marks(self, ids: Collection[str]) -> dict[str, str]:
        rows = models.Policy.objects.filter(pk__in=ids)
        return {str(row.pk): self.mark(msgspec.convert(shapes.policy(row), Policy)) for row in rows}

    def mark(self, thing: Policy) -> str:
        return digest(replace(thing, datacenters=thing.datacenters or None))

    def check(self, thing: Policy) -> None:
        self._require_same_reach([thing.datacenters])

    def idle(self, thing: Policy) -> Iterable[str]:
        return grants.idle_parts(thing.rules, thing.datacenters or ())

    def put(self, id: str, thing: Policy) -> None:
        bodies.put_policy(_row_for(models.Policy, id, thing.name), as_fields(thing), self.actor)

    def delete(self, id: str) -> None:
        policy = models.Policy.objects.get(pk=id)
        self._require_unused(token=_active(policy.tokens.all()), role=policy.acl_roles.all())
        actions.delete_policy(policy, actor=self.actor)


class _Grantees(_AclCopier):
    def check(self, thing: Grantee) -> None:
        self._require_same_reach(each.datacenters for each in thing.service_identities or ())
        self._require_same_reach(each.datacenters for each in thing.templated_policies or ())
        self._require_same_reach([each.datacenter] for each in thing.node_identities or ())

    def _links(self, links: Sequence[Link] | None, model: Any) -> tuple[Link, ...]:
        """A plan has not made the new ones. Its caller knows which will be missing."""
        return tuple(link for link in links or () if not self.batch.plan or model.objects.filter(pk=link.id).exists())


class Roles(_Grantees):
    shape = Role

    def marks(self, ids: Collection[str]) -> dict[str, str]:
        rows = models.AclRole.objects.filter(pk__in=ids).prefetch_related("policies")
        return {str(row.pk): self.mark(msgspec.convert(shapes.acl_role(row), Role)) for row in rows}

    def mark(self, thing: Role) -> str:
        return digest((thing.name, _grants(thing)))

    def put(self, id: str, thing: Role) -> None:
        thing = replace(thing, policies=self._links(thing.policies, models.Policy))
        bodies.put_acl_role(_row_for(models.AclRole, id, thing.name), as_fields(thing), self.actor)

    def delete(self, id: str) -> None:
        role = models.AclRole.objects.get(pk=id)
        self._require_unused(token=_active(role.tokens.all()))
        actions.delete_acl_role(role, actor=self.actor)


class Tokens(_Grantees):
    shape = Token

    def marks(self, ids: Collection[str]) -> dict[str, str]:
        """One that has expired counts as gone, as it does in Consul."""
        rows = _active(models.Token.objects.kept().filter(pk__in=ids))
        return {str(row.pk): _token_mark(msgspec.convert(shapes.token(row), Token), row.digest) for row in rows}

    def mark(self, thing: Token) -> str:
        return _token_mark(thing, digest_of(thing.secret))

    def first_mark(self, id: str) -> str:
        return self.mark(Token(id=id)) if id == ANONYMOUS_ID else ""

    def put(self, id: str, thing: Token) -> None:
        row = models.Token.objects.kept().filter(pk=id).first()
        if row and row.is_anonymous:
            thing = replace(thing, description=row.description)
        elif row and row.is_privileged:
            raise Conflict("It has been given rights in Trimtab's own API. Change it there.")
        elif not thing.secret:  # or it would get a new one, which nobody knows
            raise Refusal("Consul gave no secret for it.")
        policies, roles = self._links(thing.policies, models.Policy), self._links(thing.roles, models.AclRole)
        body = as_fields(replace(thing, policies=policies, roles=roles))
        bodies.put_token(row or models.Token(pk=uuid.UUID(id)), body, self.actor)

    def delete(self, id: str) -> None:
        actions.delete_token(models.Token.objects.get(pk=id), actor=self.actor)


def _row_for(model: Any, id: str, name: str) -> Any:
    if model.objects.filter(name__iexact=name).exclude(pk=id).exists():
        raise Conflict("Trimtab has another of that name. Rename one of them, and run this again.")
    return model.objects.filter(pk=id).first() or model(pk=uuid.UUID(id))


def _active(tokens: QuerySet[models.Token]) -> Any:
    return [token for token in tokens if token.state == "active"]


def _grants(thing: Grantee) -> list[object]:
    lists = (thing.policies, thing.service_identities, thing.node_identities, thing.templated_policies)
    return [thing.description, *(sorted(map(digest, each or ())) for each in lists)]


def _token_mark(token: Token, secret_digest: str) -> str:
    roles = sorted(link.id for link in token.roles or ())
    if token.id == ANONYMOUS_ID:
        return digest((_grants(replace(token, description="")), roles))
    end = token.expiration_time and token.expiration_time.astimezone(UTC)
    return digest((_grants(token), roles, secret_digest, token.local, end))
