"""Answers one question."""

import contextlib
import time
from collections.abc import Sequence
from ipaddress import ip_address

from dns.edns import EDECode
from dns.name import Name, from_wire
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.services.dns import names
from trimtab_agent.services.dns.directory import Denied, Directory
from trimtab_agent.services.dns.packets import Answer
from trimtab_agent.services.dns.records import (
    Record,
    address_records,
    healthy_instances,
    node_address,
    parse_address,
    soa_record,
    srv_records,
)
from trimtab_agent.services.ledger import Refused

MOST_ALIASES = 3
_HOST_ONLY = "its network is private to its hypervisor, so only that host's agent gives its address"


class Resolver:
    def __init__(self, directory: Directory, identity: Identity) -> None:
        self._directory = directory
        self._identity = identity

    async def resolve(self, name: Name, wanted: RdataType) -> Answer:
        if not name.is_subdomain(names.DOMAIN):
            return Answer(Rcode.REFUSED, reason=(EDECode.NOT_AUTHORITATIVE, "only names under consul. are served"))
        try:
            return await self._follow_aliases(await self._look_up(name, wanted), wanted)
        except Denied as denial:
            return _no_such_name((EDECode.PROHIBITED, str(denial)))
        except Refused:
            return Answer(Rcode.SERVFAIL, reason=(EDECode.PROHIBITED, "the server refuses the agent's DNS token"))
        except Unreachable:
            reason = "the server is out of reach, and the agent has no copy of this name"
            return Answer(Rcode.SERVFAIL, reason=(EDECode.NO_REACHABLE_AUTHORITY, reason))

    async def _look_up(self, name: Name, wanted: RdataType) -> Answer:
        datacenter = self._identity.datacenter
        match names.meaning_of(name, datacenter):
            case names.ServiceName(service) as asked:
                instances = healthy_instances(await self._directory.service(service), asked, wanted)
                if instances and wanted == RdataType.SRV:
                    return _found(*srv_records(name, instances, datacenter))
                return _addresses(name, wanted, [instance.address for instance in instances])
            case names.NodeName(node):
                listed = await self._directory.node(node)
                address = parse_address(node_address(listed, wanted)) if listed else None
                return _addresses(name, wanted, [address] if address else [])
            case names.GuestName(label, tenant):
                guest = await self._directory.guest(tenant, label)
                if guest and guest.only_on.lower() not in ("", self._identity.host.lower()):
                    return _no_such_name((EDECode.FILTERED, _HOST_ONLY))
                return _addresses(name, wanted, [ip_address(each) for each in guest.addresses] if guest else [])
            case names.Branch():
                is_soa = name == names.DOMAIN and wanted in (RdataType.SOA, RdataType.ANY)
                return _found([soa_record(time.time())] if is_soa else [])
            case names.OtherDatacenter():
                reason = f"Trimtab has one datacenter, {datacenter}"
                return Answer(Rcode.SERVFAIL, reason=(EDECode.NOT_SUPPORTED, reason))
            case names.Unsupported(kind):
                return _no_such_name((EDECode.NOT_SUPPORTED, f"Trimtab does not serve .{kind} names"))
            case None:
                return _no_such_name()
            case ip:
                return _addresses(name, wanted, [ip])

    async def _follow_aliases(self, answer: Answer, wanted: RdataType) -> Answer:
        """Only within the domain. Where this stops, the client's resolver goes on."""
        if wanted not in (RdataType.A, RdataType.AAAA) or not _alias_in(answer.records):
            return answer
        chain = list(answer.records)
        with contextlib.suppress(Denied, Unreachable):
            while len(chain) <= MOST_ALIASES and (alias := _alias_in(chain)):
                if not alias.is_subdomain(names.DOMAIN) or any(record.name == alias for record in chain):
                    break
                if not (more := (await self._look_up(alias, wanted)).records):
                    break
                chain += more
        return Answer(records=chain)


def _alias_in(records: Sequence[Record]) -> Name | None:
    return from_wire(records[-1].data, 0)[0] if records and records[-1].type == RdataType.CNAME else None


def _addresses(name: Name, wanted: RdataType, addresses: Sequence[names.Ip | Name]) -> Answer:
    return _found(address_records(name, wanted, addresses)) if addresses else _no_such_name()


def _found(records: Sequence[Record], additional: Sequence[Record] = ()) -> Answer:
    return Answer(records=records, authority=[] if records else [soa_record(time.time())], additional=additional)


def _no_such_name(reason: tuple[EDECode, str] | None = None) -> Answer:
    return Answer(Rcode.NXDOMAIN, authority=[soa_record(time.time())], reason=reason)
