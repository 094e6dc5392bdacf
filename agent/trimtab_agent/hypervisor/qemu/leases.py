"""Guests' addresses, from the DHCP servers of libvirt's networks. Nothing is asked of a guest itself."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID
from xml.etree.ElementTree import fromstring

from trimtab_agent.hypervisor.driver import Domain, Failed, Unavailable
from trimtab_agent.hypervisor.qemu.connection import Connection
from trimtab_agent.shared.guests import Leases, usable_addresses
from trimtab_agent.shared.text import MAX_NAME, one_line


def read_leases(connection: Connection, running: Sequence[Domain]) -> dict[UUID, Leases]:
    """It asks once for each network, however many guests are on it."""
    by_network: dict[str, list[Domain]] = defaultdict(list)
    for domain in running:
        by_network[domain.network].append(domain)
    found = {each.id: Leases(problem="It is on no network of libvirt's.") for each in by_network.pop("", [])}
    for network, domains in by_network.items():
        try:
            found |= _on_network(connection, network, domains)
        except Unavailable:
            raise
        except Failed as error:  # the guests are no less there
            found |= {each.id: Leases(problem=one_line(str(error)[:MAX_NAME])) for each in domains}
    return found


def _on_network(connection: Connection, name: str, domains: Sequence[Domain]) -> dict[UUID, Leases]:
    with connection.to(f"read the leases of the network {name}") as libvirtd:
        network = libvirtd.networkLookupByName(name)
        description = fromstring(network.XMLDesc())
        if not network.isActive():
            raise Failed(f"The network {name} is not active on its hypervisor.")
        if description.find("ip/dhcp") is None:
            raise Failed(f"libvirt runs no DHCP server on the network {name}, so it has no lease to read.")
        leased = _newest(network.DHCPLeases())
    forward = description.find("forward")
    host_only = forward is None or forward.get("mode", "nat") == "nat"
    return {each.id: Leases(usable_addresses(leased[each.mac].values()), host_only) for each in domains}


def _newest(leases: Iterable[Mapping[str, Any]]) -> dict[str, dict[int, str]]:
    """By MAC address and IP version. A guest leaves a lease behind for each client ID that it has used."""
    newest: dict[str, dict[int, str]] = defaultdict(dict)
    for lease in sorted(leases, key=lambda lease: lease["expirytime"] or math.inf):
        newest[lease["mac"]][lease["type"]] = lease["ipaddr"]
    return newest
