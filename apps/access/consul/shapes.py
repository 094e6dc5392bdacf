"""Policies, ACL roles and tokens as Consul gives them.

Terraform and Ansible compare these with what they sent, so lists keep their order, and an empty one is left out.
"""

import base64
import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from apps.access.grants import Entry
from apps.access.models import AclObject, AclRole, Grantee, Policy, Token

HIDDEN = "<hidden>"  # stands for a secret that the caller cannot have
NO_TIME = "0001-01-01T00:00:00Z"  # as Go writes it
Shape = dict[str, Any]


def policy(row: Policy) -> Shape:
    return _stamped(
        row, {**_link(row), "Description": row.description, "Rules": row.rules}, Datacenters=row.datacenters
    )


def acl_role(row: AclRole) -> Shape:
    return _stamped(row, {**_link(row), "Description": row.description}, **_grants(row))


def token(row: Token, secret: str = HIDDEN) -> Shape:
    always = {"AccessorID": str(row.pk), "Description": row.description, "Policies": [], "Local": row.is_local}
    stamped = _stamped(
        row,
        always | {"CreateTime": _time(row.created_at)},
        **_grants(row),
        Roles=_links(row, row.acl_roles.all()),
        ExpirationTime=row.expires_at and _time(row.expires_at),
    )
    return stamped | {"SecretID": secret}


def _grants(row: Token | AclRole) -> Shape:
    services, templates = _scoped(row.service_identities), _scoped(row.templated_policies)
    return {
        "Policies": _links(row, row.policies.all()),
        "ServiceIdentities": [_filled(ServiceName=entry.subject, Datacenters=where) for entry, where in services],
        "NodeIdentities": [
            {"NodeName": entry.subject, "Datacenter": entry.datacenter}
            for entry in map(Entry.read, row.node_identities)
        ],
        "TemplatedPolicies": [
            _filled(TemplateName=entry.subject, TemplateVariables=_filled(name=entry.variable), Datacenters=where)
            for entry, where in templates
        ],
    }


def _scoped(words: Iterable[str]) -> list[tuple[Entry, list[str]]]:
    """Each once, with its datacenters. None stands for all."""
    places: dict[Entry, list[str]] = {}
    for entry in map(Entry.read, words):
        places.setdefault(entry._replace(datacenter=""), []).append(entry.datacenter)
    return [(entry, datacenters if all(datacenters) else []) for entry, datacenters in places.items()]


def _links(row: Grantee, links: Iterable[Policy] | Iterable[AclRole]) -> list[Shape]:
    return [_link(link) for link in row.in_order(list[Policy | AclRole](links))]


def _link(row: Policy | AclRole) -> Shape:
    return {"ID": str(row.pk), "Name": row.name}


def _filled(**fields: object) -> Shape:
    return {key: value for key, value in fields.items() if value}


def _stamped(row: AclObject, always: Shape, **unless_empty: object) -> Shape:
    content = always | _filled(**unless_empty)
    digest = base64.b64encode(hashlib.sha256(repr(content).encode()).digest()).decode()
    return content | {"Hash": digest, "CreateIndex": row.create_index, "ModifyIndex": row.modify_index}


def _time(moment: datetime) -> str:
    """In full, so that a client which sends it back changes nothing."""
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")
