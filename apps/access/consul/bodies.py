"""Saves a policy, an ACL role or a token from Consul's JSON. Whatever the body leaves out is emptied."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from apps.access import actions
from apps.access.consul.shapes import HIDDEN, NO_TIME
from apps.access.grants import MOST_ENTRIES, Entry
from apps.access.models import IDENTITY_LISTS, AclObject, AclRole, Grantee, Policy, Token
from apps.core.actor import Actor
from trimtab_agent.shared.acl import LONGEST_DESCRIPTION
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.text import MAX_NAME, quoted

Row = TypeVar("Row", bound=AclObject)
# Clients send back whole objects, with the fields that only the server sets.
_SERVER_SET = ("ID", "AccessorID", "Hash", "CreateIndex", "ModifyIndex", "CreateTime")
_ENTERPRISE = {"Namespace": "default", "Partition": "default"}


def find(rows: QuerySet[Row], *, pk: str = "", name: str = "") -> Row | None:
    """By ID, or else by name, which Consul takes in any case."""
    if not pk:
        return rows.filter(name=name).first() or rows.filter(name__iexact=name).first()
    try:
        return rows.filter(pk=pk).first()
    except ValidationError:
        return None


def accessor(fields: Fields) -> uuid.UUID:
    """For a new token, which alone may choose its ID."""
    try:
        return uuid.UUID(given) if (given := fields.text("AccessorID")) else uuid.uuid4()
    except ValueError:
        raise fields.error("AccessorID", "must be a UUID") from None


def put_policy(policy: Policy, fields: Fields, actor: Actor) -> None:
    policy.name, policy.description = fields.text("Name"), fields.text("Description", LONGEST_DESCRIPTION)
    policy.rules = fields.text("Rules", MAX_DOCUMENT_BYTES)
    policy.datacenters = list(_datacenters(fields))
    _finish(policy, fields, "ID", ignored=["ValidDatacenters"])  # Ansible sends it, and Consul skips it
    actions.save_policy(policy, actor=actor)


def put_acl_role(role: AclRole, fields: Fields, actor: Actor) -> None:
    role.name, role.description = fields.text("Name"), fields.text("Description", LONGEST_DESCRIPTION)
    policies = _linked(fields, "Policies", Policy.objects.all())
    _read_identities(role, fields)
    _finish(role, fields, "ID")
    actions.save_acl_role(role, actor=actor, policies=policies)


def put_token(token: Token, fields: Fields, actor: Actor) -> None:
    """Its end, its secret and `Local` stay, unless they are given."""
    token.description = fields.text("Description", LONGEST_DESCRIPTION)
    token.expires_at = _expiry(fields) or token.expires_at
    token.is_local = fields.flag("Local") if fields.has("Local") else token.is_local
    policies, roles = _linked(fields, "Policies", Policy.objects.all()), _linked(fields, "Roles", AclRole.objects.all())
    _read_identities(token, fields)
    secret = fields.text("SecretID", 256)
    if secret == HIDDEN and not token._state.adding:
        secret = ""
    _finish(token, fields, "AccessorID", unsupported=["Rules", "AuthMethod"])
    actions.save_token(token, actor=actor, policies=policies, acl_roles=roles, secret=secret, keep_secret=True)


def clone_token(original: Token, fields: Fields, actor: Actor) -> Token:
    """With its rights in Consul's API, and no others. Consul reads only the description from the body."""
    clone = Token(**{name: getattr(original, name) for name in (*IDENTITY_LISTS, "expires_at", "is_local")})
    clone.description = fields.text("Description", LONGEST_DESCRIPTION) or original.description
    policies, roles = original.in_order(original.policies.all()), original.in_order(original.acl_roles.all())
    actions.save_token(clone, actor=actor, policies=policies, acl_roles=roles, keep_secret=True)
    return clone


def _finish(
    row: AclObject, fields: Fields, id_key: str, unsupported: Iterable[str] = (), ignored: Iterable[str] = ()
) -> None:
    if not row._state.adding and fields.text(id_key).lower() not in ("", str(row.pk)):
        raise fields.error(id_key, "is not the one in the URL")
    fields.allow_defaults(_ENTERPRISE)
    fields.finish(unsupported=(*_ENTERPRISE, *unsupported), ignored=(*_SERVER_SET, *ignored))


def _expiry(fields: Fields) -> datetime | None:
    seconds, text = fields.seconds("ExpirationTTL"), fields.text("ExpirationTime").replace(NO_TIME, "")
    if seconds and text:
        raise fields.error("ExpirationTTL", "cannot be used with ExpirationTime")
    if not text:
        return timezone.now() + timedelta(seconds=seconds) if seconds else None
    try:
        if (moment := parse_datetime(text)) and moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise fields.error("ExpirationTime", "must be a time with its zone, such as 2030-01-31T12:00:00Z")


def _items(fields: Fields, key: str) -> list[Fields]:
    if len(items := fields.tables(key)) > MOST_ENTRIES:
        raise fields.error(key, f"has more than {MOST_ENTRIES} items")
    return items


def _linked(fields: Fields, key: str, rows: QuerySet[Row]) -> list[Row]:
    linked = []
    for link in _items(fields, key):
        pk, name = link.text("ID"), link.text("Name")
        link.finish()
        if (row := find(rows, pk=pk, name=name)) is None:
            raise link.error("ID" if pk else "Name", f"{quoted(pk or name)} is no {rows.model._meta.verbose_name}")
        linked.append(row)
    return linked


def _read_identities(row: Grantee, fields: Fields) -> None:
    services, nodes, templates = [], [], []
    for each in _items(fields, "ServiceIdentities"):
        services += _in_datacenters(Entry(_part(each, "ServiceName")), each)
    for each in _items(fields, "NodeIdentities"):
        nodes.append(Entry(_part(each, "NodeName"), datacenter=_part(each, "Datacenter")))
        each.finish()
    for each in _items(fields, "TemplatedPolicies"):
        variables = each.table("TemplateVariables")
        template = Entry(_part(each, "TemplateName"), _part(variables, "Name"))
        variables.finish()
        templates += _in_datacenters(template, each, ignored=["TemplateID"])
    row.service_identities, row.node_identities, row.templated_policies = (
        list(dict.fromkeys(map(str, entries))) for entries in (services, nodes, templates)
    )


def _in_datacenters(entry: Entry, fields: Fields, ignored: Iterable[str] = ()) -> list[Entry]:
    datacenters = _datacenters(fields)
    fields.finish(ignored=ignored)
    return [entry._replace(datacenter=name) for name in datacenters] or [entry]


def _datacenters(fields: Fields) -> tuple[str, ...]:
    if "" in (names := fields.texts("Datacenters", MOST_ENTRIES, MAX_NAME)):
        raise fields.error("Datacenters", "holds an empty name")
    return names


def _part(fields: Fields, key: str) -> str:
    if Entry.read(text := fields.text(key)).subject != text:
        raise fields.error(key, 'cannot hold ":" or "="')
    return text
