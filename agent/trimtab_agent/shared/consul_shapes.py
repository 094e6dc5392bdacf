"""Trimtab's values in the JSON shapes that Consul's clients expect."""

import ipaddress
from typing import Any

from trimtab_agent.shared.catalog import Definitions, ListedCheck, ListedNode, ListedService
from trimtab_agent.shared.services import LIVENESS_CHECK, Check, Service, TaggedAddress

Json = dict[str, Any]
# The release of Consul whose API is served. Clients choose their calls by it, and Nomad wants 1.8.0 or later.
CONSUL_VERSION = "1.22.0"
REVISION_PREFIX = "trimtab-"  # by which agent/self tells this agent from Consul's
_BUILD = f"{CONSUL_VERSION}:trimtab"  # Nomad reads the version here too, before the colon
_ALIVE, _FAILED = 1, 4
_NO_PROXY: Json = {"MeshGateway": {}, "Expose": {}}


def _indexes(listed: ListedNode | ListedService | ListedCheck) -> Json:
    return {"CreateIndex": listed.create_index, "ModifyIndex": listed.modify_index}


def tagged_addresses(service: Service, is_external: bool) -> dict[str, TaggedAddress]:
    """An agent adds those that follow from the service's own IP address."""
    if is_external or not service.address:
        return service.tagged_addresses
    try:
        version = ipaddress.ip_address(service.address).version
    except ValueError:
        return service.tagged_addresses
    own = TaggedAddress(service.address, service.port)
    return {f"lan_ipv{version}": own, f"wan_ipv{version}": own, **service.tagged_addresses}


def agent_service(service: Service, is_external: bool = False) -> Json:
    shape: Json = {
        "ID": service.id,
        "Service": service.name,
        "Tags": service.tags,
        "Meta": service.meta,
        "Port": service.port,
        "Address": service.address,
        "Weights": {"Passing": service.weights[0], "Warning": service.weights[1]},
        "EnableTagOverride": service.enable_tag_override,
    }
    if tagged := tagged_addresses(service, is_external):
        shape["TaggedAddresses"] = {tag: {"Address": each.address, "Port": each.port} for tag, each in tagged.items()}
    if service.ports:
        shape["Ports"] = [{"Name": each.name, "Port": each.port, "Default": each.default} for each in service.ports]
    if service.socket_path:
        shape["SocketPath"] = service.socket_path
    if service.locality:
        shape["Locality"] = {"Region": service.locality.region, "Zone": service.locality.zone}
    return shape


def agent_check(node: str, check: Check, service: Service | None) -> Json:
    return {
        "Node": node,
        "CheckID": check.id,
        "Name": check.name,
        "Status": check.status,
        "Notes": check.notes,
        "Output": check.output,
        "ServiceID": service.id if service else "",
        "ServiceName": service.name if service else "",
        "ServiceTags": service.tags if service else (),
        "Type": check.type,
        "Definition": {},
        "CreateIndex": 0,
        "ModifyIndex": 0,
    }


def member(node: ListedNode, datacenter: str) -> Json:
    """There is no gossip, so no port. `consul members` takes its columns from the tags."""
    is_silent = any(each.check.id == LIVENESS_CHECK and each.check.status == "critical" for each in node.checks)
    return {
        "Name": node.name,
        "Addr": node.address,
        "Port": 0,
        "Tags": {"role": "node", "dc": datacenter, "id": node.id, "build": _BUILD, "vsn": "2", "segment": ""},
        "Status": _FAILED if is_silent else _ALIVE,
    }


def _node_addresses(node: ListedNode) -> dict[str, str] | None:
    if node.external:
        return node.tagged_addresses or None
    family = "ipv6" if ":" in node.address else "ipv4"
    return dict.fromkeys(("lan", f"lan_{family}", "wan", f"wan_{family}"), node.address)


def catalog_node(node: ListedNode, datacenter: str) -> Json:
    return {
        "ID": node.id,
        "Node": node.name,
        "Address": node.address,
        "Datacenter": datacenter,
        "TaggedAddresses": _node_addresses(node),
        "Meta": node.meta,
        **_indexes(node),
    }


def catalog_service(node: ListedNode, listed: ListedService) -> Json:
    return {**agent_service(listed.service, node.external), "Proxy": _NO_PROXY, "Connect": {}, **_indexes(listed)}


def node_checks(node: ListedNode) -> list[Json]:
    return _checks(node.name, node.checks, None, node.definitions)


def service_checks(listed: ListedService) -> list[Json]:
    return _checks(listed.node, listed.checks, listed.service, listed.definitions)


def _checks(node: str, checks: tuple[ListedCheck, ...], service: Service | None, defined: Definitions) -> list[Json]:
    shapes = [{**agent_check(node, listed.check, service), **_indexes(listed)} for listed in checks]
    return [{**shape, "Definition": defined.get(shape["CheckID"], {})} for shape in shapes] if defined else shapes


def flat_service(node: ListedNode, listed: ListedService, datacenter: str) -> Json:
    """`catalog/service` puts node and service in one object, with the service's keys prefixed."""
    entry = catalog_node(node, datacenter)
    entry["NodeMeta"] = entry.pop("Meta")
    service = agent_service(listed.service, node.external)
    service["Name"] = service.pop("Service")
    prefixed = {f"Service{key}": value for key, value in service.items()}
    no_mesh = {"ServiceKind": "", "ServiceProxy": _NO_PROXY, "ServiceConnect": {}}
    return {**entry, **prefixed, **no_mesh, **_indexes(listed)}


def health_entry(node: ListedNode, listed: ListedService, datacenter: str) -> Json:
    return {
        "Node": catalog_node(node, datacenter),
        "Service": catalog_service(node, listed),
        "Checks": node_checks(node) + service_checks(listed),
    }
