"""From a query's bytes to its reply's bytes: what is not a plain question, EDNS, and truncation."""

import struct
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import dns.message
from dns.edns import EDECode, EDEOption
from dns.flags import Flag
from dns.name import Name
from dns.rcode import Rcode
from dns.rdata import GenericRdata
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType
from dns.rrset import RRset, from_rdata

from trimtab_agent.services.dns.records import Record

TTL = 0
LARGEST_QUERY = 4096
PLAIN_UDP_BYTES = 512
LARGEST_UDP_BYTES = 4096
LARGEST_TCP_BYTES = 65535
_LONGEST_REASON_BYTES = 160  # so that it fits in 512 beside the longest question
_SMALLEST_RECORD_BYTES = 16
_HEADER = struct.Struct("!6H")
_OPCODE_BITS = 0x7800


@dataclass(frozen=True)
class Answer:
    code: Rcode = Rcode.NOERROR
    records: Sequence[Record] = ()
    authority: Sequence[Record] = ()
    additional: Sequence[Record] = ()
    reason: tuple[EDECode, str] | None = None  # an extended error, which `dig` prints


Resolve = Callable[[Name, RdataType], Awaitable[Answer]]


async def reply_to(packet: bytes, resolve: Resolve, *, over_tcp: bool) -> bytes | None:
    """None for a packet that deserves no reply."""
    if not _HEADER.size <= len(packet) <= LARGEST_QUERY:
        return None
    query_id, flags, questions, answers, authorities, additionals = _HEADER.unpack_from(packet)
    if flags & Flag.QR:  # replying to a reply could keep two servers busy for ever
        return None
    if flags & _OPCODE_BITS:
        return _bare_error(query_id, flags, Rcode.NOTIMP)
    if (questions, answers, authorities) != (1, 0, 0) or additionals > 1:
        return _bare_error(query_id, flags, Rcode.FORMERR)
    try:
        query = dns.message.from_wire(packet)
    except Exception:  # dnspython's many record parsers do not all raise its own errors
        return _bare_error(query_id, flags, Rcode.FORMERR)
    question = query.question[0]
    if query.edns > 0:
        answer = Answer(Rcode.BADVERS)
    elif question.rdclass != RdataClass.IN or question.rdtype in (RdataType.AXFR, RdataType.IXFR):
        answer = Answer(Rcode.REFUSED)
    else:
        answer = await resolve(question.name, question.rdtype)
    udp_bytes = min(max(query.payload, PLAIN_UDP_BYTES), LARGEST_UDP_BYTES)
    return _render(query, answer, LARGEST_TCP_BYTES if over_tcp else udp_bytes)


def _bare_error(query_id: int, flags: int, code: Rcode) -> bytes:
    return _HEADER.pack(query_id, Flag.QR | flags & (_OPCODE_BITS | Flag.RD) | code, 0, 0, 0, 0)


def _render(query: dns.message.Message, answer: Answer, most_bytes: int) -> bytes:
    reply = dns.message.Message(query.id)
    reply.flags = Flag.QR | query.flags & Flag.RD
    reply.question = query.question
    if query.edns >= 0:
        reply.use_edns(0, payload=LARGEST_UDP_BYTES, options=[_extended_error(*answer.reason)] if answer.reason else [])
    reply.set_rcode(answer.code)
    if answer.code in (Rcode.NOERROR, Rcode.NXDOMAIN):
        reply.flags |= Flag.AA
    more_than_fit = most_bytes // _SMALLEST_RECORD_BYTES
    reply.answer = _one_set_each(answer.records[:more_than_fit])
    reply.authority = _one_set_each(answer.authority)
    reply.additional = _one_set_each(answer.additional[:more_than_fit])
    return reply.to_wire(max_size=most_bytes, prefer_truncation=True)


def _extended_error(code: EDECode, text: str) -> EDEOption:
    return EDEOption(code, text.encode()[:_LONGEST_REASON_BYTES].decode(errors="ignore"))


def _one_set_each(records: Sequence[Record]) -> list[RRset]:
    """dnspython drops whole sets to fit, and a client that never retries over TCP should still get some records."""
    return [from_rdata(name, TTL, GenericRdata(RdataClass.IN, kind, data)) for name, kind, data in records]
