"""Policies, roles and tokens, with their secrets."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from trimtab_agent.shared.acl import LONGEST_DESCRIPTION, parse_policy
from trimtab_agent.shared.consul_import import (
    ANONYMOUS_ID,
    BUILT_IN_POLICIES,
    Item,
    Leftover,
    Link,
    Policy,
    Role,
    Token,
)
from trimtab_agent.shared.text import quoted, storable
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.watch.consul.client import Consul, Unreadable
from trimtab_agent.watch.consul.export.contents import Contents

Described = TypeVar("Described", Policy, Role, Token)
HIDDEN = "<hidden>"
_AT_ONCE = 8
_LEGACY_IDS = uuid.UUID("6f1d6f0e-3c55-4d5e-9d0b-7a1c0e5b2f44")  # so that each run gives a token's rules the same ID


class StoredToken(Token, frozen=True, kw_only=True):
    rules: str = ""  # only a legacy token has its own
    auth_method: str = ""


@dataclass(frozen=True)
class Acls:
    policies: Sequence[Policy]
    roles: Sequence[Role]
    tokens: Sequence[StoredToken]
    unnamed_tokens: int  # legacy ones that Consul has not given an accessor ID yet


async def read_acls(consul: Consul) -> Acls:
    """Tokens come first, so that whatever they refer to is in the later lists."""
    listed = await consul.get("acl/tokens?consistent", list[Token] | None) or []
    tokens = await _read_each(consul, "token", [each.id for each in listed if each.id], StoredToken)
    try:
        roles = await consul.get("acl/roles?consistent", list[Role] | None) or []
    except Unreadable as error:
        if error.status != 404:  # Consul 1.4 has none
            raise
        roles = []
    links = await consul.get("acl/policies?consistent", list[Link] | None) or []
    policies = await _read_each(consul, "policy", [each.id for each in links], Policy)
    return Acls(policies, roles, tokens, sum(not each.id for each in listed))


async def _read_each(consul: Consul, noun: str, ids: Sequence[str], shape: type) -> list[Any]:
    """Lists leave out rules and secrets."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def read(id: str) -> Any:
        async with turns:
            try:
                return await consul.get(f"acl/{noun}/{uuid.UUID(id)}?consistent", shape)
            except Unreadable as error:
                if error.status not in (403, 404):
                    raise
                await consul.get(f"acl/token/{ANONYMOUS_ID}", Token)  # it is that one that has gone, and not our own
                return None

    return [each for each in await asyncio.gather(*map(read, ids)) if each]


def add_acls(contents: Contents, acls: Acls) -> None:
    for policy in _without_twins(contents, "policy", [e for e in acls.policies if e.id not in BUILT_IN_POLICIES]):
        contents.add("policy", Item(policy.id, policy.name, _described(contents, policy, policy.name)))
    for role in _without_twins(contents, "role", acls.roles):
        contents.add("role", Item(role.id, role.name, _described(contents, role, role.name)))
    for token in acls.tokens:
        if not (token.expiration_time and token.expiration_time <= datetime.now(UTC)):
            _add_token(contents, token)
    if count := acls.unnamed_tokens:
        why = "Consul gives them one soon after its upgrade. Run this again then."
        contents.obstacles.append(Leftover("Legacy tokens with no accessor ID", f"{count:,} of them", why))


def _without_twins(contents: Contents, kind: Any, things: Sequence[Described]) -> Iterator[Described]:
    first: dict[str, str] = {}
    for thing in sorted(things, key=lambda each: getattr(each, "name", "")):
        name = getattr(thing, "name", "")
        if (twin := first.setdefault(name.casefold(), name)) == name:
            yield thing
        else:
            what = "Names that differ from another only in case"
            contents.skip(kind, thing.id, Leftover(what, f"{name} ({twin})", "Rename one in Consul."))


def _add_token(contents: Contents, stored: StoredToken) -> None:
    words = " ".join(stored.description.split())
    label = f"{quoted(words)} ({stored.id[:8]})" if words else stored.id
    token = Token(**{name: getattr(stored, name) for name in Token.__struct_fields__})
    if stored.id == ANONYMOUS_ID:
        label, token = "anonymous", replace(token, description="", secret="", local=False)
    if stored.auth_method and not stored.expiration_time:
        why = "Trimtab has no `consul logout`, so they would never end."
        contents.skip("token", stored.id, Leftover("Tokens from a login, with no expiry", label, why))
        return
    if stored.rules.strip():
        try:
            rules = from_legacy(stored.rules)
        except BadInput as error:
            why = f"Its rules cannot be read: {error}. Upgrade it in Consul."
            contents.skip("token", stored.id, Leftover("Legacy tokens", label, why))
            return
        policy = Policy(id=str(uuid.uuid5(_LEGACY_IDS, stored.id)), name=f"legacy-{stored.id}", rules=rules)
        contents.add("policy", Item(policy.id, policy.name, policy))
        token = replace(token, policies=(*(token.policies or ()), Link(id=policy.id)))
    contents.add("token", Item(token.id, label, _described(contents, token, label)))


def from_legacy(text: str) -> str:
    """Before Consul 1.4 every name was a prefix, and a rule such as `key_prefix` meant nothing."""
    lines = []
    for rule in parse_policy(text):
        if rule.resource == "acl":
            continue  # only the type "management" gave that, and Consul shows it as a link to its built-in policy
        if not rule.prefix and rule.resource != "tenant":
            name = msgspec.json.encode(rule.name).decode()
            lines.append(f'{rule.resource}_prefix {name} {{ policy = "{rule.level}" }}\n')
    return "".join(lines)


def _described(contents: Contents, thing: Described, label: str) -> Described:
    description = storable(thing.description[:LONGEST_DESCRIPTION])
    if description != thing.description:
        why = f"Each is cut to {LONGEST_DESCRIPTION:,} characters."
        contents.leftovers.append(Leftover("Long descriptions", label, why))
    return replace(thing, description=description)
