"""DNS from packet to packet, over a copy that a stand-in poller fills."""

import asyncio
import random

import dns.flags
import dns.message
import dns.rcode
import pytest

from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.services.copy import CatalogCopy
from trimtab_agent.services.dns.access import Access
from trimtab_agent.services.dns.directory import Directory
from trimtab_agent.services.dns.packets import reply_to
from trimtab_agent.services.dns.resolver import Resolver
from trimtab_agent.shared import catalog, wire
from trimtab_agent.shared.acl import Rule
from trimtab_agent.shared.catalog import ListedCheck, ListedGuest, ListedNode, ListedService, Slice
from trimtab_agent.shared.services import Check, NamedPort, Service, TaggedAddress

READ_SERVICES, READ_NODES = Rule("service", "", True, "read"), Rule("node", "", True, "read")


def checks(status):
    return (ListedCheck(Check("c", "c", "ttl", status), 1, 1),)


def instance(name, address="", status="passing", node="N1.example", **fields):
    return ListedService(node, Service(name, name, address, 80, **fields), 1, 1, checks(status))


NODES = {
    name: ListedNode(name, "", address, {}, 1, 1, checks(status))
    for name, address, status in [
        ("N1.example", "10.0.0.1", "passing"),
        ("silent", "10.0.0.8", "critical"),
        ("n" * 64, "10.0.0.7", "passing"),
    ]
}
NODES["rds"] = ListedNode("rds", "", "rds.example.org", {}, 1, 1, external=True)
NODES["nas"] = ListedNode("nas", "", "192.0.2.1", {}, 1, 1, external=True, tagged_addresses={"lan_ipv4": "10.0.0.5"})
INSTANCES = [
    instance("Web", tags=("v1.2", "Blue"), weights=(7, 2)),
    instance("web", "10.0.0.2", "warning", weights=(7, 2)),
    instance("web", "10.0.0.2", "warning", weights=(7, 2)),
    instance("web", "10.0.0.3", "critical"),
    instance("web", node="silent"),
    instance("six", "2001:db8::1"),
    instance("down", status="critical"),
    instance("outside", "db.example.org"),
    instance("mixed", "db.example.org"),
    instance("mixed", "10.0.0.9"),
    instance("alias", "six.service.consul"),
    instance("loop", "loop.service.consul"),
    instance("unusable", "a..b"),
    instance("dual", "10.0.0.4", tagged_addresses={"lan_ipv6": TaggedAddress("::4", 1), "wan": TaggedAddress("w", 1)}),
    instance("multi", ports=(NamedPort("http", 80, True), NamedPort("gRPC", 9090)), tags=("v1",)),
    instance("multi", "10.0.0.6"),
    instance("db", node="rds"),
    instance("files", node="nas"),
    instance("long", node="n" * 64),
    *(instance("many", f"10.1.0.{number}") for number in range(60)),
]
GUESTS = {
    "acme": {
        "web": ListedGuest(("10.2.0.1", "2001:db8::2")),
        "here": ListedGuest(("192.168.122.5",), "HV-1"),
        "elsewhere": ListedGuest(("192.168.122.5",), "hv-2"),
    },
    "rival.org": {"web": ListedGuest(("10.2.0.2",))},
}


class Site:
    """Stands in for the poller, and for the server behind it."""

    def __init__(self, folder):
        self.current, self.hangs, self.rules = True, False, (READ_SERVICES, READ_NODES)
        self.written_index = 0
        self.copy, self.access = CatalogCopy(DataFolder(folder), self), Access("")
        self.identity = Identity(host="hv-1")
        self.resolve = Resolver(Directory(self.copy, self.access, lambda: self.written_index), self.identity).resolve

    async def refresh(self):
        assert self.current, "a query hurried the poller during an outage"
        if self.hangs:
            await asyncio.Event().wait()
        following = self.copy.following()
        tokens = {proof: wire.TokenUpdate(1, wire.TokenRights(self.rules)) for proof in following["tokens"]}
        topics = {topic: wire.TopicUpdate("1", 1, self.slice(topic)) for topic in following["topics"]}
        self.copy.receive(wire.PollReply(1, tokens=tokens, topics=topics))

    def slice(self, topic):
        if topic == catalog.ALL_TENANTS:
            return Slice(tenants={name: {} for name in GUESTS})
        if topic.startswith(catalog.TENANT_TOPIC):
            return Slice(tenants={name: of for name, of in GUESTS.items() if catalog.tenant_topic(name) == topic})
        if topic == catalog.ALL_SERVICES:
            return Slice(tags={each.service.name: () for each in INSTANCES})
        return Slice(NODES, tuple(each for each in INSTANCES if catalog.service_topic(each.service.name) == topic))

    def send(self, packet, over_tcp=False):
        return asyncio.run(reply_to(packet, self.resolve, over_tcp=over_tcp))

    def ask(self, name, kind="A", over_tcp=False, **options):
        query = dns.message.make_query(name, kind, **options)
        return dns.message.from_wire(self.send(query.to_wire(), over_tcp), one_rr_per_rrset=True)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def values(section):
    return [str(records[0]) for records in section]


def code(reply):
    return dns.rcode.to_text(reply.rcode())


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("wEB.Service.DC1.consul A", ["10.0.0.1", "10.0.0.2"]),
        ("web.service.consul ANY", ["10.0.0.1", "10.0.0.2"]),
        ("v1.2.web.service.consul A", ["10.0.0.1"]),
        ("_web._blue.service.consul SRV", ["1 7 80 n1.example.node.dc1.consul."]),
        ("_web._tcp.consul SRV", ["1 2 80 0a000002.addr.dc1.consul.", "1 7 80 n1.example.node.dc1.consul."]),
        ("long.service.consul SRV", ["1 1 80 0a000007.addr.dc1.consul."]),
        ("outside.service.consul A", ["db.example.org."]),
        ("outside.service.consul SRV", ["1 1 80 db.example.org."]),
        ("mixed.service.consul A", ["10.0.0.9"]),
        ("alias.service.consul AAAA", ["2001:db8::1", "six.service.consul."]),
        ("loop.service.consul A", ["loop.service.consul."]),
        ("n1.EXAMPLE.node.consul A", ["10.0.0.1"]),
        ("dual.service.dc1.dc.consul A", ["10.0.0.4"]),
        ("dual.service.consul AAAA", ["::4"]),
        ("multi.service.grpc.port.consul SRV", ["1 1 9090 n1.example.node.dc1.consul."]),
        ("_multi._v1.service.http.port.dc1.dc.consul SRV", ["1 1 80 n1.example.node.dc1.consul."]),
        ("db.service.consul A", ["rds.example.org."]),
        ("files.service.consul SRV", ["1 1 80 0a000005.addr.dc1.consul."]),
        ("nas.node.consul A", ["10.0.0.5"]),
        ("silent.node.dc1.consul A", ["10.0.0.8"]),
        ("20010db8000000000000000000000001.addr.consul AAAA", ["2001:db8::1"]),
    ],
)
def test_answers(site, question, expected):
    assert sorted(values(site.ask(*question.split()).answer)) == expected


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("NOERROR", ["six.service.consul", "consul", "service.consul", "node.dc1.consul", "_tcp.consul"]),
        ("NXDOMAIN", ["down.service.consul", "red.web.service.consul", "unusable.service.consul", "web.consul"]),
        ("NXDOMAIN", ["no.node.consul", "0a00.addr.consul", "x.query.consul", "\\000\\255.service.consul"]),
        ("NOERROR", ["dc.consul", "dc1.dc.consul", "http.port.consul", "service.http.port.consul"]),
        ("NXDOMAIN", ["multi.service.ssh.port.consul", "nas.node.http.port.consul"]),
        ("SERVFAIL", ["web.service.dc2.dc.consul", "web.service.dc2.consul", "_web._tcp.dc2.consul"]),
        ("REFUSED", ["example.org", "notconsul", "."]),
    ],
)
def test_answers_without_records(site, expected, names):
    for reply in map(site.ask, names):
        assert (code(reply), reply.answer) == (expected, []), reply.question
        assert len(reply.authority) == bool(reply.flags & dns.flags.AA) == (expected in ("NOERROR", "NXDOMAIN"))


def test_names_follow_the_datacenter(site):
    site.identity.datacenter = "north"
    targets = ["1 2 80 0a000002.addr.north.consul.", "1 7 80 n1.example.node.north.consul."]

    assert sorted(values(site.ask("web.service.north.consul", "SRV").answer)) == targets
    assert [values(site.ask(each.split()[-1]).answer) for each in targets] == [["10.0.0.2"], ["10.0.0.1"]]
    assert code(site.ask("web.service.dc1.consul")) == "SERVFAIL"


def test_srv_brings_addresses_and_the_domain_has_an_soa(site):
    assert sorted(values(site.ask("web.service.consul", "SRV").additional)) == ["10.0.0.1", "10.0.0.2"]
    assert values(site.ask("consul", "SOA").answer)[0].startswith("ns.consul. hostmaster.consul. ")


def test_a_long_answer_is_shuffled_and_cut_to_the_clients_size(site):
    replies = [
        site.ask("many.service.consul", **how) for how in ({}, {"payload": 700}, {"payload": 1232}, {"over_tcp": True})
    ]

    assert [len(reply.answer) for reply in replies] == [29, 40, 60, 60]
    assert [bool(reply.flags & dns.flags.TC) for reply in replies] == [True, True, False, False]
    assert values(replies[2].answer) != values(replies[3].answer)


def test_what_is_not_a_plain_question(site):
    query = dns.message.make_query("web.service.consul", "A").to_wire()

    assert site.send(query[:5]) is site.send(site.send(query)) is None
    assert code(dns.message.from_wire(site.send(query[:-1]))) == "FORMERR"
    assert code(dns.message.from_wire(site.send(query[:2] + b"\x20" + query[3:]))) == "NOTIMP"
    assert code(site.ask("consul", use_edns=1)) == "BADVERS"
    assert code(site.ask("consul", "AXFR")) == code(site.ask("consul", rdclass="CH")) == "REFUSED"


def test_a_damaged_query_gets_a_well_formed_reply_or_none(site):
    query, chance = dns.message.make_query("_web._tcp.service.consul", "SRV", use_edns=0).to_wire(), random.Random(1)
    for position in list(range(len(query))) * 3:
        damaged = query[:position] + chance.randbytes(1) + query[position + 1 :]
        reply = site.send(damaged)
        assert reply is None or dns.message.from_wire(reply).id == int.from_bytes(damaged[:2])


@pytest.mark.parametrize("outage", ["hung", "away"])
def test_the_copy_answers_when_the_server_does_not(site, monkeypatch, outage):
    monkeypatch.setattr("trimtab_agent.services.dns.directory.PATIENCE", 0.01)
    site.ask("web.service.consul")
    site.hangs, site.current, site.written_index = True, outage == "hung", 2

    assert len(site.ask("web.service.consul").answer) == 2
    assert code(site.ask("six.service.consul")) == "SERVFAIL"


@pytest.mark.parametrize(
    ("rules", "lack"),
    [
        ((), "the anonymous token has no service:read or node:read"),
        ((READ_SERVICES,), "has no node:read"),
        ((READ_NODES, Rule("service", "db", False, "read")), 'lacks service:read on "web"'),
        ((READ_SERVICES, Rule("node", "other", False, "read")), "lacks node:read on a service's nodes"),
    ],
)
def test_a_lack_of_rights_is_told_once_and_forgotten_when_mended(site, caplog, rules, lack):
    site.rules = rules
    for name in ("web", "six"):
        reply = site.ask(f"{name}.service.consul", use_edns=0)
        assert (code(reply), "lacks" in reply.options[0].text) == ("NXDOMAIN", True)
    assert lack in site.access.problem
    assert caplog.messages == [site.access.problem]

    site.rules = (READ_SERVICES, READ_NODES)
    asyncio.run(site.refresh())
    assert (code(site.ask("web.service.consul")), site.access.problem) == ("NOERROR", "")


def test_a_guest_answers_within_its_tenant_and_a_private_address_only_on_its_host(site):
    site.rules = (Rule("tenant", "", True, "read"),)
    names = ["WEB.Acme.instance", "web.rival.org.instance.dc1", "here.acme.instance"]

    assert [values(site.ask(f"{name}.consul").answer) for name in names] == [
        ["10.2.0.1"],
        ["10.2.0.2"],
        ["192.168.122.5"],
    ]
    assert values(site.ask("web.acme.instance.consul", "AAAA").answer) == ["2001:db8::2"]
    elsewhere = site.ask("elsewhere.acme.instance.consul", use_edns=0)
    assert (code(elsewhere), "private to its hypervisor" in elsewhere.options[0].text) == ("NXDOMAIN", True)
    others = ["no.acme.instance", "web.nobody.instance", "acme.instance", "nobody.instance", "web.acme.instance.dc2"]
    assert [code(site.ask(f"{name}.consul")) for name in others] == [*["NXDOMAIN"] * 2, *["NOERROR"] * 2, "SERVFAIL"]
    assert (site.copy.holds(catalog.tenant_topic("nobody")), site.access.problem) == (False, "")

    site.current = False
    assert values(site.ask("web.acme.instance.consul").answer) == ["10.2.0.1"]
    assert code(site.ask("new.acme.instance.consul")) == "SERVFAIL"


def test_a_guest_needs_the_right_to_its_tenant_and_a_refusal_tells_nothing_of_it(site):
    site.rules += (Rule("tenant", "acme", False, "read"),)
    replies = [site.ask(f"{name}.rival.org.instance.consul", use_edns=0) for name in ("web", "absent")]

    lack = 'the anonymous token lacks tenant:read on "rival.org"'
    assert [(code(reply), reply.options[0].text) for reply in replies] == [("NXDOMAIN", lack)] * 2
    assert values(site.ask("web.acme.instance.consul").answer) == ["10.2.0.1"]
