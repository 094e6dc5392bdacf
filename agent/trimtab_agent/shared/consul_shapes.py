"""Trimtab's values in the JSON shapes that Consul's clients expect."""

import ipaddress
from typing import Any

from trimtab_agent.shared.catalog import ListedCheck, ListedNode, ListedService
from trimtab_agent.shared.services import LIVENESS_CHECK, Check, Service

Json = dict[str, Any]
_ALIVE, _FAILED = 1, 4
_NO_PROXY: Json = {"MeshGateway": {}, "Expose": {}}


def _indexes(listed: ListedNode | ListedService | ListedCheck) -> Json:
    return {"CreateIndex": listed.create_index, "ModifyIndex": listed.modify_index}


def _tagged_addresses(service: Service) -> Json:
    try:
        version = ipaddress.ip_address(service.address).version
    except ValueError:
        return {}
    endpoint = {"Address": service.address, "Port": service.port}
    return {"TaggedAddresses": {f"lan_ipv{version}": endpoint, f"wan_ipv{version}": endpoint}}


def agent_service(service: Service) -> Json:
    return {
        "ID": service.id,
        "Service": service.name,
        "Tags": service.tags,
        "Meta": service.meta,
        "Port": service.port,
        "Address": service.address,
        **_tagged_addresses(service),
        "Weights": {"Passing": service.weights[0], "Warning": service.weights[1]},
        "EnableTagOverride": service.enable_tag_override,
    }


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
        "Tags": {"role": "node", "dc": datacenter, "id": node.id, "build": "trimtab", "vsn": "2", "segment": ""},
        "Status": _FAILED if is_silent else _ALIVE,
    }


def catalog_node(node: ListedNode, datacenter: str) -> Json:
    family = "ipv6" if ":" in node.address else "ipv4"
    return {
        "ID": node.id,
        "Node": node.name,
        "Address": node.address,
        "Datacenter": datacenter,
        "TaggedAddresses": dict.fromkeys(("lan", f"lan_{family}", "wan", f"wan_{family}"), node.address),
        "Meta": node.meta,
        **_indexes(node),
    }


def catalog_service(listed: ListedService) -> Json:
    return {**agent_service(listed.service), "Proxy": _NO_PROXY, "Connect": {}, **_indexes(listed)}


def catalog_checks(node: str, checks: tuple[ListedCheck, ...], service: Service | None = None) -> list[Json]:
    return [{**agent_check(node, listed.check, service), **_indexes(listed)} for listed in checks]


def flat_service(node: ListedNode, listed: ListedService, datacenter: str) -> Json:
    """`catalog/service` puts node and service in one object, with the service's keys prefixed."""
    entry = catalog_node(node, datacenter)
    entry["NodeMeta"] = entry.pop("Meta")
    service = agent_service(listed.service)
    service["Name"] = service.pop("Service")
    prefixed = {f"Service{key}": value for key, value in service.items()}
    no_mesh = {"ServiceKind": "", "ServiceProxy": _NO_PROXY, "ServiceConnect": {}}
    return {**entry, **prefixed, **no_mesh, **_indexes(listed)}


def health_entry(node: ListedNode, listed: ListedService, datacenter: str) -> Json:
    return {
        "Node": catalog_node(node, datacenter),
        "Service": catalog_service(listed),
        "Checks": catalog_checks(node.name, node.checks) + catalog_checks(node.name, listed.checks, listed.service),
    }
