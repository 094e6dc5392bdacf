"""What a name under `consul.` stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address

from dns.exception import DNSException
from dns.name import Name

DOMAIN = Name([b"consul", b""])
_KINDS = ("service", "node", "instance", "addr", "port")
_UNSUPPORTED_KINDS = ("query", "connect", "virtual", "ingress")
Ip = IPv4Address | IPv6Address


@dataclass(frozen=True)
class ServiceName:
    service: str
    tag: str = ""
    port: str = ""  # the name of one


@dataclass(frozen=True)
class NodeName:
    node: str


@dataclass(frozen=True)
class GuestName:
    """The guest has one label and its tenant the rest, so dots in names cannot make two tenants' alike."""

    label: str
    tenant: str


@dataclass(frozen=True)
class Branch:
    """Has names below it, and no address. NXDOMAIN would tell a resolver that those names do not exist either."""


@dataclass(frozen=True)
class OtherDatacenter:
    pass


@dataclass(frozen=True)
class Unsupported:
    kind: str


Meaning = ServiceName | NodeName | GuestName | Ip | Branch | OtherDatacenter | Unsupported | None


def meaning_of(name: Name, datacenter: str) -> Meaning:
    labels = [label.decode(errors="replace").lower() for label in name.labels[: -len(DOMAIN)]]
    if labels[-2:] == [datacenter, "dc"]:
        return _within_datacenter(labels[:-2])
    if labels[-1:] == [datacenter]:
        return _within_datacenter(labels[:-1])
    if (meaning := _within_datacenter(labels)) is not None:
        return meaning
    is_elsewhere = _has_kind(labels[:-1]) or (labels[-1] == "dc" and _has_kind(labels[:-2]))
    return OtherDatacenter() if is_elsewhere else None


def _has_kind(labels: Sequence[str]) -> bool:
    return len(labels) > 1 and (labels[-1] in _KINDS or _is_rfc_2782(labels))


def _within_datacenter(labels: Sequence[str]) -> Meaning:
    match labels:
        case [] | ["service" | "node" | "addr"] | ["_tcp"] | ["_tcp", "service"] | ["instance"] | [_, "instance"]:
            return Branch()
        case ["dc"] | ["port"] | [_, "port"]:
            return Branch()
        case [*rest, port, "port"]:
            meaning = _within_datacenter(rest)
            if isinstance(meaning, ServiceName) and not meaning.port:
                return replace(meaning, port=port)
            return meaning if isinstance(meaning, Branch) else None
        case [*rest, "service"] if _is_rfc_2782(rest):
            return _rfc_2782(*rest)
        case [*tag, service, "service"]:
            return ServiceName(service, ".".join(tag))
        case [*node, "node"]:
            return NodeName(".".join(node))
        case [label, *tenant, "instance"]:
            return GuestName(label, ".".join(tenant))
        case [digits, "addr"]:
            return _ip_from_hex(digits)
        case [*_, kind] if kind in _UNSUPPORTED_KINDS:
            return Unsupported(kind)
    return _rfc_2782(*labels) if _is_rfc_2782(labels) else None


def _is_rfc_2782(labels: Sequence[str]) -> bool:
    return len(labels) == 2 and all(label.startswith("_") for label in labels)


def _rfc_2782(service: str, tag: str) -> ServiceName:
    return ServiceName(service[1:], "" if tag == "_tcp" else tag[1:])


def _ip_from_hex(digits: str) -> Ip | None:
    try:
        return ip_address(bytes.fromhex(digits))
    except ValueError:
        return None


def name_of_ip(ip: Ip, datacenter: str) -> Name:
    return Name([ip.packed.hex().encode(), b"addr", datacenter.encode(), *DOMAIN.labels])


def name_of_node(node: str, datacenter: str) -> Name | None:
    return host_name(f"{node}.node.{datacenter}.{DOMAIN}")


def host_name(text: str) -> Name | None:
    """None if DNS cannot carry it. The catalog's names and addresses are freer than DNS names."""
    try:
        return Name([*text.removesuffix(".").encode("ascii").split(b"."), b""])
    except (DNSException, UnicodeError):
        return None
