"""The real HAProxy, which finds its servers in the agent's SRV records."""

from tests.support.datacenters import rule
from tests.support.fleet import fetch
from tests.support.network import Target
from tests.support.programs import free_port, program, running
from tests.support.waiting import until

CONFIG = """
global
    nbthread 1
    maxconn 100
defaults
    mode http
    timeout connect 30s
    timeout client 30s
    timeout server 30s
resolvers consul
    nameserver agent 127.0.0.1:{dns_port}
    accepted_payload_size 8192
    timeout resolve 100ms
    hold nx 100ms
listen shop
    bind 127.0.0.1:{port}
    balance roundrobin
    server-template web 4 _{name}._tcp.service.consul resolvers consul resolve-opts allow-dup-ip init-addr none
"""


def test_haproxy_balances_over_the_healthy_instances(datacenter, name, tmp_path):
    command = [program("haproxy", "haproxy", ["/usr/sbin"]), "-db", "-f", tmp_path / "haproxy.cfg"]
    port, dns_port = free_port(), free_port()
    command[-1].write_text(CONFIG.format(name=name, port=port, dns_port=dns_port))
    agent = datacenter.agent(dns_port)
    token = datacenter.token(rule("service", name, "write"))

    def answers():
        return {reply.text if reply.is_success else reply.status_code for reply in (fetch(port, "/") for _ in range(4))}

    def mark(verb, label):
        agent.call("PUT", f"agent/check/{verb}/service:{label}", token).raise_for_status()

    with Target() as blue, Target() as green, running(command, tmp_path / "haproxy.log"):
        # One has its node's address and one its own, which makes two kinds of SRV target.
        for label, target, address in (("blue", blue, ""), ("green", green, "127.0.0.1")):
            target.text = label.encode()
            fields = {"ID": label, "Name": name, "Address": address, "Port": target.server_port, "Check": {"TTL": "1h"}}
            agent.call("PUT", "agent/service/register", token, json=fields).raise_for_status()
            mark("pass", label)
        until(lambda: answers() == {"blue", "green"}, "HAProxy to use both")
        mark("fail", "blue")
        until(lambda: answers() == {"green"}, "HAProxy to drop the failed one")
        mark("fail", "green")
        until(lambda: answers() == {503}, "HAProxy to drop the last one")
        mark("pass", "blue")
        until(lambda: answers() == {"blue"}, "HAProxy to take one back")
