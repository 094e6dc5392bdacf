"""DNS on a real agent, asked with the real `dig`."""

import contextlib
import json
import re
import socket
import sys

import dns.message
import dns.query
import dns.rcode
import pytest

from tests.support.dig import Dig
from tests.support.fleet import READ_ALL, unique
from tests.support.waiting import until
from trimtab_agent.services.dns.transports import MOST_CONNECTIONS


@pytest.fixture
def dig():
    return Dig()


def dns_agent(server, dig, token, **options):
    env = {"TRIMTAB_DNS_TOKEN": token.secret}
    return server.agent("--dns", f"127.0.0.1:{dig.port}", "--advertise", "192.0.2.1", env=env, **options)


def dns_problem(agent):
    """From the file that `status` prints, which is quicker to ask again and again."""
    return json.loads((agent.data / "status.json").read_text())["data"].get("dns_problem", "")


def test_dig_finds_healthy_instances_and_still_does_without_the_server(server, wire, dig, name):
    agent = dns_agent(server, dig, server.token(rules=READ_ALL), url=wire.url)
    service, unasked = f"{name}.service.consul", unique("unasked")
    assert dig.status(service) == "NXDOMAIN"
    agent.add(name, ID="own", Port=80, Tags=["Blue"], Weights={"Passing": 7, "Warning": 2})
    agent.add(name, ID="v4", Port=81, Address="192.0.2.2")
    agent.add(name, ID="v6", Port=82, Address="2001:db8::1")
    agent.add(unasked)

    assert dig.short(service.upper()) == ["192.0.2.1", "192.0.2.2"]
    assert dig.short("+tcp", service, "AAAA") == ["2001:db8::1"]
    assert dig.short(f"_{name}._blue.service.dc1.consul", "SRV") == [f"1 7 80 {agent.name}.node.dc1.consul."]
    assert dig.short(f"{agent.name}.node.consul") == ["192.0.2.1"]
    assert dig.status("example.org") == "REFUSED"
    agent.mark("warn", "own")
    agent.mark("fail", "v4")
    agent.mark("fail", "v6")
    until(lambda: dig.short(service, "SRV") == [f"1 2 80 {agent.name}.node.dc1.consul."])

    wire.cut()
    until(lambda: dig.status("unheard-of.service.consul") == "SERVFAIL")
    assert dig.short(service) == ["192.0.2.1"]
    agent.process.stop()
    agent.start(connected=False)
    assert dig.short(service) == dig.short("+tcp", f"{agent.name}.node.consul") == ["192.0.2.1"]
    assert [dig.status(f"{each}.consul") for each in (f"{unasked}.service", "new.node")] == ["SERVFAIL"] * 2

    wire.mend()
    until(lambda: agent.call("GET", "catalog/nodes?consistent").is_success)
    assert dig.short(f"{unasked}.service.consul") == ["192.0.2.1"]


def test_bad_clients_do_no_harm_and_a_token_that_cannot_read_is_named(server, dig, name):
    token = server.token(rules=READ_ALL + 'service "secret" { policy = "deny" }')
    agent, address = dns_agent(server, dig, token), ("127.0.0.1", dig.port)
    agent.add(name)
    query = dns.message.make_query(f"{name}.service.consul", "A").to_wire()

    with contextlib.ExitStack() as sockets:
        slow = [sockets.enter_context(socket.create_connection(address, 30)) for _ in range(MOST_CONNECTIONS + 1)]
        assert slow[0].recv(1) == b""
        for connection, sent in zip(slow[1:], [b"\0", b"\xff\xff", b"\0\3abc", b"\0\40" + query[:9]], strict=False):
            connection.sendall(sent)
        udp = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        for length in range(len(query)):
            udp.sendto(query[:length], address)
        for number in range(50):
            unknown = dns.message.make_query(f"no-{number}.{('service', 'node')[number % 2]}.consul", "A")
            assert dns.query.udp(unknown, address[0], 30, dig.port).rcode() == dns.rcode.NXDOMAIN
        assert dig.short("+tcp", f"{name}.service.consul") == ["192.0.2.1"]

    assert dns_problem(agent) == ""
    lack = 'TRIMTAB_DNS_TOKEN lacks service:read on "secret"'
    for _ in range(2):
        assert re.search(f"(?s)NXDOMAIN.*{lack}", dig.output("secret.service.consul"))
    until(lambda: lack in dns_problem(agent))
    server.delete(token)
    until(lambda: "the server refuses TRIMTAB_DNS_TOKEN" in dns_problem(agent))
    assert dig.status(f"{name}.service.consul") == "SERVFAIL"

    agent.process.stop()
    assert agent.process.output().count(lack) == 1
    assert token.secret not in agent.process.output()
    followed = set(re.findall(r'"catalog/([^"]+)"', (agent.data / "catalog.json").read_text()))
    assert followed == {"services", "nodes", f"service/{name}"}


def test_a_taken_port_stops_the_agent_only_if_it_was_asked_for(server, dig):
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", dig.port))
        agent = server.new_agent("--dns", f"127.0.0.1:{dig.port}")
        problem = f"Cannot listen on 127.0.0.1:{dig.port}: Address already in use. Choose another with --dns"
        assert agent.refusal() == f"trimtab-agent: {problem}, or --dns off.\n"

        # The same join token and no --dns, with the usual port moved to the taken one.
        moved = f"from trimtab_agent import cli; cli.arguments.USUAL_DNS = '127.0.0.1', {dig.port}; cli.main()"
        agent.process.command = [sys.executable, "-c", moved, *agent.process.command[1:-2]]
        agent.start()

    assert f"Going on without DNS. {problem}" in agent.process.output()
    assert f"DNS     off. {problem}" in agent.status()
