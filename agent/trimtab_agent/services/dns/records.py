"""The DNS records that stand for instances and nodes."""

import random
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

from dns.name import Name
from dns.rdatatype import RdataType

from trimtab_agent.services.dns.names import DOMAIN, Ip, ServiceName, host_name, name_of_ip, name_of_node
from trimtab_agent.shared.catalog import ListedNode, Slice
from trimtab_agent.shared.consul_shapes import tagged_addresses
from trimtab_agent.shared.services import Service, worst

SRV_PRIORITY = 1
# The tagged addresses that Consul gives in the place of the plain one. For other types it takes IPv6 first.
_TAGS = {RdataType.A: ("lan_ipv4",), RdataType.AAAA: ("lan_ipv6",)}
_TAGS_OTHERWISE = ("lan_ipv6", "lan_ipv4")
_SOA_NAMES = b"".join(Name([label, *DOMAIN.labels]).to_digestable() for label in (b"ns", b"hostmaster"))
_SOA_TIMES = (3600, 600, 86400, 0)  # refresh, retry, expire, and how long a resolver may keep an NXDOMAIN


class Record(NamedTuple):
    name: Name
    type: RdataType
    data: bytes


@dataclass(frozen=True)
class Instance:
    address: Ip | Name
    node: str | None  # set when the address is the node's
    port: int
    weight: int

    def target(self, datacenter: str) -> Name:
        if isinstance(self.address, Name):
            return self.address
        return (name_of_node(self.node, datacenter) if self.node else None) or name_of_ip(self.address, datacenter)


def parse_address(text: str) -> Ip | Name | None:
    try:
        return ip_address(text)
    except ValueError:
        return host_name(text)


def node_address(node: ListedNode, wanted: RdataType) -> str:
    return (_preferred(node.tagged_addresses, wanted) if node.tagged_addresses else "") or node.address


def _own_address(service: Service, node: ListedNode, wanted: RdataType) -> str:
    if not service.tagged_addresses:
        return service.address
    tagged = {tag: each.address for tag, each in tagged_addresses(service, node.external).items()}
    return _preferred(tagged, wanted) or service.address


def _preferred(tagged: Mapping[str, str], wanted: RdataType) -> str:
    return next(filter(None, map(tagged.get, _TAGS.get(wanted, _TAGS_OTHERWISE))), "")


def _port(service: Service, name: str) -> int | None:
    return next((each.port for each in service.ports if each.name.lower() == name), None) if name else service.port


def healthy_instances(visible: Slice, asked: ServiceName, wanted: RdataType) -> list[Instance]:
    """Shuffled, because most clients take the first."""
    instances = []
    for listed in visible.services:
        node, service = visible.nodes[listed.node], listed.service
        status = worst(each.check.status for each in node.checks + listed.checks)
        port = _port(service, asked.port)
        if status == "critical" or port is None or (asked.tag and asked.tag not in map(str.lower, service.tags)):
            continue
        own = _own_address(service, node, wanted)
        text = own or node_address(node, wanted)
        if address := parse_address(text):
            is_nodes = not own and text == node.address
            weight = service.weights[status == "warning"]
            instances.append(Instance(address, node.name if is_nodes else None, port, weight))
    random.shuffle(instances)
    return instances


def address_records(name: Name, wanted: RdataType, addresses: Sequence[Ip | Name]) -> list[Record]:
    """A CNAME must stand alone, so a host name is given only where there is no IP address."""
    ips = [address for address in addresses if not isinstance(address, Name)]
    hosts = [address for address in addresses if isinstance(address, Name)]
    if hosts and not ips:
        return [Record(name, RdataType.CNAME, hosts[0].to_digestable())]
    return _distinct(record for ip in ips if wanted in ((record := _ip_record(name, ip)).type, RdataType.ANY))


def srv_records(name: Name, instances: Sequence[Instance], datacenter: str) -> tuple[list[Record], list[Record]]:
    """The answers, and their targets' addresses."""
    answers, addresses = [], []
    for instance in instances:
        target = instance.target(datacenter)
        numbers = struct.pack("!3H", SRV_PRIORITY, min(max(instance.weight, 0), 0xFFFF), instance.port)
        answers.append(Record(name, RdataType.SRV, numbers + target.to_digestable()))
        if not isinstance(instance.address, Name):
            addresses.append(_ip_record(target, instance.address))
    return _distinct(answers), _distinct(addresses)


def soa_record(now: float) -> Record:
    return Record(DOMAIN, RdataType.SOA, _SOA_NAMES + struct.pack("!5I", int(now) % 2**32, *_SOA_TIMES))


def _ip_record(name: Name, ip: Ip) -> Record:
    return Record(name, RdataType.A if ip.version == 4 else RdataType.AAAA, ip.packed)


def _distinct(records: Iterable[Record]) -> list[Record]:
    return list(dict.fromkeys(records))
