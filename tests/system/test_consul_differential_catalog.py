"""External nodes, in a datacenter with a name of its own, on Consul and on Trimtab: over HTTP and in DNS."""

import random

import dns.message
import dns.query

from tests.support.consul import Consul
from tests.support.consul_calls import CALLERS, NAMES, NODE, STATES, TAGS, Call
from tests.support.programs import free_port
from tests.support.waiting import until
from tests.system.test_consul_differential import SEED, WRITES, Side, outcome

DATACENTER = "north-1"
NODES = ("rds", "nas.example")
# Each ID and each check keeps its owner: docs/consul.md lists how the two differ when one changes hands.
SERVICES = {"web": "web", "web-1": "web", "web-api": "web-api", "db": "db"}
ADDRESSES = ("192.0.2.1", "192.0.2.2", "2001:db8::1")
TAGGED = {"lan_ipv4": "198.51.100.4", "lan_ipv6": "2001:db8::6", "wan": "203.0.113.1"}
DEFINITIONS = (
    {"HTTP": "http://192.0.2.1/", "Method": "GET", "Header": {"A": ["b", "c"]}, "Interval": "90s", "Timeout": "1.5s"},
    {"TCP": "192.0.2.1:22", "Interval": "500ms", "DeregisterCriticalServiceAfter": "2h", "TLSSkipVerify": True},
    {"HTTP": "http://192.0.2.1/", "Interval": "0s", "Header": None},
)
PATTERNS = ("^web", "(?i)^DB$", r"-\d\z", "[[:alpha:]]{3}$", "a|s", r"^\pL+$", "", "(", r"(a)\1")
READS = {
    "catalog/nodes": ("Node", "Datacenter"),
    "catalog/services": (),
    "catalog/node/{node}": ("ID", "Service"),
    "catalog/node-services/{node}": ("ID", "Service"),
    "catalog/service/{name}": ("ServiceID", "Node"),
    "health/service/{name}": ("Service.ID", "Node.Node", "Checks.CheckID"),
    "health/checks/{name}": ("CheckID", "Type"),
    "health/node/{node}": ("CheckID", "ServiceName"),
    "health/state/critical": ("CheckID",),
}


class Calls(random.Random):
    def write(self):
        caller, node, service = self.choice(CALLERS), self.choice(NODES), self.choice(list(SERVICES))
        if self.random() < 0.2:  # 1.7.3 lets node:write remove less than later releases do
            named = self.choice(({}, {"ServiceID": service}, {"CheckID": f"{service}:up"}, {"CheckID": "disk"}))
            caller = "admin" if caller == "all-but-api" else caller
            return Call(caller, "PUT", "catalog/deregister", body={"Node": node, **named})
        body = {"Node": node, "Address": self.choice(ADDRESSES), "SkipNodeUpdate": self.random() < 0.5}
        body |= self._some({"NodeMeta": {"rack": self.choice("78")}, "TaggedAddresses": self._tagged()}, 0.5)
        body |= self._some({"Datacenter": DATACENTER}, 0.5) | self._some({"Datacenter": "dc1", "ID": "7"}, 0.03)
        body |= self._some({"Service": self._service(service), "Checks": [self._check(service)]}, 0.7)
        return Call(caller, "PUT", "catalog/register", body=body | self._some({"Check": self._check("")}, 0.15))

    def read(self):
        route = self.choice(list(READS))
        query = self._some({"dc": DATACENTER, "near": self.choice(("_agent", *NODES))}, 0.3)
        query |= self._some({"dc": "dc1"}, 0.03)
        if READS[route] and self.random() < 0.5:
            operator = self.choice(("matches", "not matches"))
            query["filter"] = f"{self.choice(READS[route])} {operator} `{self.choice(PATTERNS)}`"
        path = route.format(node=self.choice(NODES), name=self.choice(NAMES))
        return Call(self.choice(CALLERS), "GET", path, tuple(query.items()))

    def _some(self, fields, chance):
        return {key: value for key, value in fields.items() if self.random() < chance}

    def _tagged(self):
        return self._some(TAGGED, 0.4) or None

    def _service(self, service_id):
        tagged = {tag: {"Address": address, "Port": 443} for tag, address in (self._tagged() or {}).items()}
        weights = self.choice(({"Passing": 0, "Warning": 0}, {"Passing": 5, "Warning": 2}))
        fields = {"Port": 80, "Address": self.choice(ADDRESSES), "Meta": {"team": "a"}, "Weights": weights}
        given = self._some(fields | {"TaggedAddresses": tagged or None}, 0.6)
        return {"ID": service_id, "Service": SERVICES[service_id], "Tags": TAGS[: len(service_id) % 3], **given}

    def _check(self, service_id):
        fields = {"Name": "Up", "Notes": "a note", "Output": "said so", "Definition": self.choice(DEFINITIONS)}
        named = {"CheckID": f"{service_id}:up" if service_id else "disk", "ServiceID": service_id}
        return named | self._some(fields, 0.6) | self._some({"Status": self.choice(STATES)}, 0.9)


def records(port, name, kind):
    """SRV's come with their targets' addresses. Consul adds node meta, as TXT."""
    reply = dns.query.tcp(dns.message.make_query(f"{name}.{DATACENTER}.consul", kind), "127.0.0.1", 10, port)
    wanted = ("SRV", "A", "AAAA") if kind == "SRV" else (kind,)
    rows = (each for each in reply.answer + reply.additional if each.rdtype.name in wanted)
    return sorted(f"{each.name} {record}" for each in rows for record in each)


def own_to_external_nodes(reply):
    """`outcome` leaves out every node's meta and ID, which for these must be just what was given."""
    nodes = [each for each in reply.json() if each["Node"] in NODES]
    return sorted((each["Node"], each["ID"], each["Meta"] or {}) for each in nodes)


def test_consul_and_trimtab_answer_alike_and_the_agent_remembers_the_datacenter(own_server, tmp_path):
    server, calls, ports = own_server(DATACENTER=DATACENTER.upper()).start(), Calls(SEED), (free_port(), free_port())
    agent = server.agent("--dns", f"127.0.0.1:{ports[1]}", name=NODE, env={"TRIMTAB_DNS_TOKEN": server.admin_secret})
    written = resolved = 0
    with Consul(tmp_path, datacenter=DATACENTER, dns_port=ports[0]) as consul:
        judge, trimtab = Side(consul.agent), Side(agent)
        own = {"Port": 80, "Address": "192.0.2.7", "TaggedAddresses": {"lan_ipv6": {"Address": "::7", "Port": 81}}}
        for side in (judge, trimtab):
            side.send(Call("admin", "PUT", "agent/service/register", body={"Name": "db", **own})).raise_for_status()
        for _ in range(WRITES):
            for call in (calls.write(), *(calls.read() for _ in range(4))):
                theirs, ours = judge.send(call), trimtab.send(call)
                if theirs.status_code == 500:  # a caller's mistake; to remove what is not there is one in 1.7.3
                    is_gone = (call.caller, call.path, ours.status_code) == ("admin", "catalog/deregister", 200)
                    is_unknown = "Unknown" in theirs.text or "issing service" in theirs.text
                    assert ours.status_code in (400, 404) or (is_unknown and (is_gone or ours.status_code == 403)), call
                else:
                    assert outcome(call, ours) == outcome(call, theirs), (call, ours.text, theirs.text)
                if (call.path, ours.status_code) == ("catalog/nodes", 200):
                    assert own_to_external_nodes(ours) == own_to_external_nodes(theirs)
                written += (call.method, ours.status_code) == ("PUT", 200)
            name = calls.choice([*(f"{each}.service" for each in ("web", "db")), f"{calls.choice(NODES)}.node"])
            kind = calls.choice(("A", "AAAA", "SRV") if name.endswith("service") else ("A", "AAAA"))
            theirs, ours = (records(port, name, kind) for port in ports)
            assert ours == theirs, (name, kind)
            resolved += bool(ours)
        for path in ("catalog/datacenters", "agent/members?wan=1"):
            assert agent.read(path) == (consul.agent.read(path) or []), path
    assert (written > WRITES / 3, resolved > WRITES / 4) == (True, True)

    listed = agent.read(f"catalog/nodes?dc={DATACENTER}")
    assert server.read(f"catalog/nodes?dc={DATACENTER}") == listed
    server.web.stop()
    agent.process.stop()
    agent.start(connected=False)
    assert agent.read(f"catalog/nodes?dc={DATACENTER}") == listed

    server.web.env["TRIMTAB_DATACENTER"] = "south"
    server.start_web()
    until(lambda: agent.read("catalog/datacenters") == ["south"], "the new name")
    assert {each["Datacenter"] for each in agent.read("catalog/nodes")} == {"south"}
