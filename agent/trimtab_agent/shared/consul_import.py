"""What `trimtab import-consul` sends to the server, and hears back. Things keep the names of Consul's own fields."""

from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import field

# In this order, nothing is made before what it refers to.
Kind = Literal["policy", "role", "token", "key", "node"]
KINDS: tuple[Kind, ...] = ("policy", "role", "token", "key", "node")
Action = Literal["add", "change", "delete", "same", "kept", "gone", "conflict", "refused"]
WRITES = ("add", "change", "delete")
Side = Literal["consul", "trimtab"]

MOST_ITEMS = 200
LARGEST_BATCH = 4 * 1024 * 1024
ANONYMOUS_ID = "00000000-0000-0000-0000-000000000002"
BUILT_IN_POLICIES = ("00000000-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002")  # each reads all


class Shape(msgspec.Struct, rename="pascal", frozen=True, omit_defaults=True, kw_only=True):
    pass


class Link(Shape, frozen=True, kw_only=True):
    id: str = field(name="ID")


class ServiceIdentity(Shape, frozen=True, kw_only=True):
    service_name: str
    datacenters: tuple[str, ...] | None = None


class NodeIdentity(Shape, frozen=True, kw_only=True):
    node_name: str
    datacenter: str


class TemplatedPolicy(Shape, frozen=True, kw_only=True):
    template_name: str
    template_variables: dict[str, str] | None = None
    datacenters: tuple[str, ...] | None = None


class Policy(Shape, frozen=True, kw_only=True):
    id: str = field(name="ID")
    name: str
    description: str = ""
    rules: str = ""
    datacenters: tuple[str, ...] | None = None


class Grantee(Shape, frozen=True, kw_only=True):
    description: str = ""
    policies: tuple[Link, ...] | None = None
    service_identities: tuple[ServiceIdentity, ...] | None = None
    node_identities: tuple[NodeIdentity, ...] | None = None
    templated_policies: tuple[TemplatedPolicy, ...] | None = None


class Role(Grantee, frozen=True, kw_only=True):
    id: str = field(name="ID")
    name: str


class Token(Grantee, frozen=True, kw_only=True):
    id: str = field(name="AccessorID")
    secret: str = field(name="SecretID", default="")
    roles: tuple[Link, ...] | None = None
    local: bool = False
    expiration_time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class Key(Shape, frozen=True, kw_only=True):
    key: str
    value: bytes | None = None
    flags: int = 0


class Node(Shape, frozen=True, kw_only=True):
    """One with no agent, as the catalog gives it."""

    node: dict[str, Any]
    services: tuple[dict[str, Any], ...] = ()
    checks: tuple[dict[str, Any], ...] = ()


Thing = Policy | Role | Token | Key | Node


class Item(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")]  # of a key or a node, its name
    label: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")] = ""
    thing: Any = None  # None if Consul no longer has it
    seen: str = ""  # from a plan's verdict: act only if it is still as it was then
    version: str | None = None  # of its last copy, before Consul was read: act only if no other import has come between


class Batch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind
    items: Annotated[list[Item], msgspec.Meta(max_length=MOST_ITEMS)]
    datacenter: str  # Consul's
    plan: bool = False
    prune: bool = False
    prefer: Side | None = None


class Verdict(msgspec.Struct, frozen=True):
    action: Action
    why: str = ""
    is_there: bool = True  # whether Trimtab has it afterwards
    idle: tuple[str, ...] = ()  # its rules that grant nothing here
    seen: str = ""


class Answer(msgspec.Struct, frozen=True):
    datacenter: str  # Trimtab's
    verdicts: list[Verdict]  # one for each item


class Leftover(NamedTuple):
    """Something that does not carry over. Those with the same `what` and `why` are told together."""

    what: str
    name: str
    why: str
