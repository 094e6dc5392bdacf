"""A real Linux guest takes a real lease from libvirt's NAT network, answers in DNS, and lets its owner in."""

import html
import re

import pytest

from tests.support import tiny_guest
from tests.support.compute import add_hypervisor, launch, reach, upload
from tests.support.dig import Dig
from tests.support.fleet import unique
from tests.support.waiting import until


@pytest.fixture
def nat_host():
    """Name it before `server`, so that it outlasts the agent."""
    with tiny_guest.nat_host() as host:
        yield host


def ssh_command(server, instance):
    server.http.get("/login/")
    form = {"username": "admin", "password": server.admin_password}
    server.http.post("/login/", data=form | {"csrfmiddlewaretoken": server.http.cookies["trimtab_csrf"]})
    page = server.http.get(f"/{instance}").text
    server.http.cookies.clear()
    return html.unescape(re.search(r"<pre>(ssh .*?)</pre>", page)[1])


def test_a_guest_is_reached_by_its_address_and_name_until_it_stops(nat_host, server, wire, name, tmp_path):
    image, network, dig = upload(server, tiny_guest.disk()), unique("nat"), Dig()
    nat_host.add_network(network)
    token = server.token(rules='tenant "default" { policy = "read" }')
    options = {"url": wire.url, "env": {"TRIMTAB_DNS_TOKEN": token.secret}}
    agent = add_hypervisor(server, nat_host.uri, "--pool", tmp_path, "--dns", f"127.0.0.1:{dig.port}", **options)
    in_dns = f"{name}.default.instance.consul"
    assert dig.status(in_dns) == "NXDOMAIN"

    instance = launch(server, image, name=name, memory_mb=256, network=network, ssh_keys=[nat_host.public_key])
    reach(server, instance, "running")
    leased = until(lambda: nat_host.leases(network), "the guest to take a lease", pause=0.5)
    until(lambda: server.api("GET", instance)["addresses"] == leased, "the address to show")
    assert server.api("GET", instance)["dns_name"] == in_dns
    until(lambda: dig.short(in_dns) == leased, "the name to answer")

    command = ssh_command(server, instance)
    assert command == f"ssh -J {agent.name} root@{leased[0]}"
    assert until(lambda: nat_host.ssh(command, agent.name, "hostname").stdout, "a login") == f"{name}\n"

    wire.cut()
    until(lambda: dig.status("other.default.instance.consul") == "SERVFAIL", "the agent to miss the server")
    assert dig.short(in_dns) == leased
    wire.mend()

    server.api("POST", f"{instance}force-stop/")
    until(lambda: server.api("GET", instance)["state"] == "stopped", "the guest to stop")
    assert (server.api("GET", instance)["addresses"], nat_host.leases(network)) == ([], leased)
    until(lambda: dig.status(in_dns) == "NXDOMAIN", "the name to go")
    server.api("DELETE", instance)
    until(lambda: not server.rows("instances", name=name), "the guest to be deleted")
