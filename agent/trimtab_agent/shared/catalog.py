"""Slices of the catalog. A topic names one, and changes of that slice alone move the topic's index."""

from collections.abc import Sequence
from typing import Any

import msgspec

from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.services import Check, Service

ALL_NODES = "catalog/nodes"
ALL_SERVICES = "catalog/services"
ALL_CHECKS = "catalog/checks"
SERVICE_TOPIC = "catalog/service/"
NODE_TOPIC = "catalog/node/"
ALL_TENANTS = "catalog/tenants"
TENANT_TOPIC = "catalog/tenant/"
Definitions = dict[str, dict[str, Any]]  # by check ID, in Consul's shape: how someone else is to run each


def service_topic(name: str) -> str:
    return SERVICE_TOPIC + name.lower()


def node_topic(name: str) -> str:
    return NODE_TOPIC + name.lower()


def tenant_topic(name: str) -> str:
    return TENANT_TOPIC + name.lower()


class ListedCheck(msgspec.Struct, frozen=True, array_like=True):
    check: Check
    create_index: int
    modify_index: int


class ListedNode(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    id: str
    address: str
    meta: dict[str, str]
    create_index: int
    modify_index: int
    checks: tuple[ListedCheck, ...] = ()
    external: bool = False  # no agent speaks for it. Only such a node has the rest.
    tagged_addresses: dict[str, str] = {}
    definitions: Definitions = {}


class ListedService(msgspec.Struct, frozen=True, omit_defaults=True):
    node: str
    service: Service
    create_index: int
    modify_index: int
    checks: tuple[ListedCheck, ...] = ()
    # Only on an external node:
    definitions: Definitions = {}
    environment: str = ""  # whose templates are given it, if any


class ListedGuest(msgspec.Struct, frozen=True, omit_defaults=True):
    addresses: tuple[str, ...]
    only_on: str = ""  # its hypervisor, if they mean this guest nowhere else


class Slice(msgspec.Struct, frozen=True, omit_defaults=True):
    nodes: dict[str, ListedNode] = {}
    services: tuple[ListedService, ...] = ()
    tags: dict[str, tuple[str, ...]] = {}  # only in ALL_SERVICES: every service's name, with its instances' tags
    # By tenant, in lower case, and then by DNS label. ALL_TENANTS has every tenant, with no guests.
    tenants: dict[str, dict[str, ListedGuest]] = {}

    def visible_to(self, readers: Sequence[Rights]) -> "Slice":
        """What at least one of these readers may see. An instance needs both its service and its node."""

        def shows(listed: ListedService) -> bool:
            name = listed.service.name
            return any(rights.may_read("service", name) and rights.may_read("node", listed.node) for rights in readers)

        return Slice(
            nodes={name: node for name, node in self.nodes.items() if any(r.may_read("node", name) for r in readers)},
            services=tuple(filter(shows, self.services)),
            tags={name: tags for name, tags in self.tags.items() if any(r.may_read("service", name) for r in readers)},
            tenants={name: of for name, of in self.tenants.items() if any(r.may_read("tenant", name) for r in readers)},
        )
