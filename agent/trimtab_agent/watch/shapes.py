"""The parts of Consul's answers that the watcher reads."""

import msgspec

SERVERS_SERVICE = "consul"


class _Shape(msgspec.Struct, rename="pascal", frozen=True):
    pass


class Identity(_Shape, frozen=True):
    node_name: str
    node_id: str = msgspec.field(name="NodeID", default="")
    datacenter: str = ""


class Self(_Shape, frozen=True):
    config: Identity


class Service(_Shape, frozen=True):
    id: str = msgspec.field(name="ID")
    service: str
    address: str = ""
    port: int = 0
    tags: list[str] | None = None
    meta: dict[str, str] | None = None
    enable_tag_override: bool = False


class Check(_Shape, frozen=True):
    check_id: str = msgspec.field(name="CheckID")
    status: str
    node: str = ""
    service_id: str = msgspec.field(name="ServiceID", default="")
    service_name: str = ""
    output: str = ""


class Node(_Shape, frozen=True):
    node: str
    id: str = msgspec.field(name="ID", default="")
    address: str = ""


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
