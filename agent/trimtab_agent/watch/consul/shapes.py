"""The parts of Consul's answers that the watcher reads."""

import re

import msgspec

SERVERS_SERVICE = "consul"
DEFAULT = "default"  # the namespace or partition. Only Enterprise names either in its answers.


def unless_default(name: str) -> str:
    return "" if name == DEFAULT else name


def release(version: str) -> tuple[int, ...]:
    """(1, 15) of 1.15.2+ent. Empty if it is not known."""
    found = re.match(r"v?(\d{1,4})\.(\d{1,4})", version)
    return tuple(map(int, found.groups())) if found else ()


class _Shape(msgspec.Struct, rename="pascal", frozen=True):
    pass


class Identity(_Shape, frozen=True):
    node_name: str
    node_id: str = msgspec.field(name="NodeID", default="")
    datacenter: str = ""
    partition: str = ""
    version: str = ""


class Counts(msgspec.Struct, frozen=True):
    """Of all that the agent holds, in every namespace and whatever the token may read."""

    services: str = ""
    checks: str = ""


class Stats(msgspec.Struct, frozen=True):
    agent: Counts = Counts()


class Self(_Shape, frozen=True):
    config: Identity
    stats: Stats = Stats()


class Namespace(_Shape, frozen=True):
    name: str


class NamedPort(_Shape, frozen=True):
    name: str = ""
    port: int = 0
    default: bool = False


class TaggedAddress(_Shape, frozen=True):
    address: str = ""
    port: int = 0


class Weights(_Shape, frozen=True):
    passing: int = 1
    warning: int = 1


class Upstream(_Shape, frozen=True):
    destination_name: str = ""
    destination_namespace: str = ""
    destination_partition: str = ""
    destination_peer: str = ""
    datacenter: str = ""
    local_bind_address: str = ""
    local_bind_port: int = 0
    local_bind_socket_path: str = ""


class Proxy(_Shape, frozen=True):
    mode: str = ""
    destination_service_name: str = ""
    destination_service_id: str = msgspec.field(name="DestinationServiceID", default="")
    local_service_address: str = ""
    local_service_port: int = 0
    local_service_socket_path: str = ""
    upstreams: list[Upstream] | None = None


class Connect(_Shape, frozen=True):
    native: bool = False


class Service(_Shape, frozen=True):
    id: str = msgspec.field(name="ID")
    service: str
    address: str = ""
    port: int = 0
    tags: list[str] | None = None
    meta: dict[str, str] | None = None
    enable_tag_override: bool = False
    namespace: str = ""
    kind: str = ""
    ports: list[NamedPort] | None = None
    socket_path: str = ""
    tagged_addresses: dict[str, TaggedAddress] | None = None
    weights: Weights | None = None
    locality: dict[str, str] | None = None
    proxy: Proxy | None = None
    connect: Connect | None = None

    @property
    def key(self) -> tuple[str, str]:
        return unless_default(self.namespace), self.id


class Check(_Shape, frozen=True):
    check_id: str = msgspec.field(name="CheckID")
    status: str
    node: str = ""
    service_id: str = msgspec.field(name="ServiceID", default="")
    service_name: str = ""
    output: str = ""
    namespace: str = ""

    @property
    def service_key(self) -> tuple[str, str]:
        return (unless_default(self.namespace), self.service_id) if self.service_id else ("", "")


class Node(_Shape, frozen=True):
    node: str
    id: str = msgspec.field(name="ID", default="")
    address: str = ""
    partition: str = ""
    meta: dict[str, str] | None = None


class NodeEntry(_Shape, frozen=True):
    node: Node
    services: dict[str, Service] | None = None


class Member(_Shape, frozen=True):
    name: str
    status: int
    addr: str = ""
    tags: dict[str, str] | None = None


class Verdict(_Shape, frozen=True):
    allow: bool
