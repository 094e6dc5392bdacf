"""The watcher against the real Consul: by command, by polling and by push."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.consul import Consul, ConsulNode
from tests.support.faulty_consul import (
    PLANTED,
    WATCHER,
    check_consul,
    checked,
    identities,
    mint,
    plant_faults,
    register,
    run_cure,
)
from tests.support.programs import free_port, peer_program
from tests.support.waiting import until

AGENT_READ = 'agent_prefix "" { policy = "read" }\n'
NO_NODE_READ = AGENT_READ + 'service_prefix "" { policy = "read" }\n'
CHURN_SECONDS = 120


@pytest.fixture
def consul(tmp_path):
    with Consul(tmp_path / "consul") as consul:
        yield consul


def watch(server, consul, token, *more_urls):
    cluster = {"name": "dc1", "url": consul.server_url, "agent_urls": [consul.agent_url, *more_urls]}
    return server.api("POST", "consul/clusters/", {**cluster, "token": token.secret})


def push_from(server, consul, token):
    return server.agent("--watch-consul", consul.agent_url, name="client", env={"CONSUL_HTTP_TOKEN": token.secret})


def about_consul(server, **filters):
    """A busy machine may make Trimtab's own agent miss a short heartbeat."""
    return [each for each in server.findings(**filters) if each["source"] == "consul"]


def wait_for_exactly(server, expected):
    until(lambda: identities(about_consul(server)) == sorted(expected), f"exactly {expected}")
    return about_consul(server)


def test_the_planted_faults_are_found_each_way_and_the_printed_commands_cure_them(own_server, consul, tmp_path):
    server, watcher = own_server(HEARTBEAT=1).start(), mint(consul, WATCHER)
    plant_faults(consul)

    status, found = checked(consul.agent_url, watcher)
    assert (status, identities(found)) == (2, sorted(PLANTED))
    assert all("Likely" in each["cause"] for each in found)
    table = check_consul(CONSUL_HTTP_ADDR=consul.agent_url.removeprefix("http://"), CONSUL_HTTP_TOKEN=watcher.secret)
    assert "zombie  client  zombie-api" in table.stdout
    assert checked(consul.server_url, watcher) == (0, [])

    watch(server, consul, watcher)
    wait_for_exactly(server, PLANTED)
    server.api("DELETE", "consul/clusters/dc1/")
    assert about_consul(server) == []
    assert all(
        "removed the Consul cluster dc1" in each["resolution"] for each in about_consul(server, state="resolved")
    )

    pusher = push_from(server, consul, watcher)
    wait_for_exactly(server, PLANTED)
    assert "watching client; differences from the catalog: 3" in pusher.status()

    watch(server, consul, watcher)
    until(lambda: server.api("GET", "consul/clusters/dc1/")["coverage"]["observed"] == 2)
    until(lambda: all(consul.agent_url in each["remedy"] for each in wait_for_exactly(server, PLANTED)))
    assert sorted(host["name"] for host in server.rows("hosts")) == ["client", "server"]

    for finding in found:
        definition = tmp_path / "service.json"
        service = {"name": finding["subject"], "port": 80, "check": {"ttl": "720h", "status": "passing"}}
        definition.write_text(json.dumps({"service": service}))
        run_cure(finding["command"], consul, SERVICE_FILE=definition)
    consul.agent.call("PUT", "agent/check/pass/service:stale-cache").raise_for_status()
    wait_for_exactly(server, [])
    assert checked(consul.agent_url, watcher) == (0, [])
    assert len(about_consul(server, state="resolved")) == len(PLANTED)

    consul.agent.call("PUT", "agent/check/fail/service:healthy-web", params={"note": "no disk"}).raise_for_status()
    (failing,) = wait_for_exactly(server, [("check.failing", "client", "healthy-web")])
    assert "no disk" in failing["cause"]
    consul.agent.process.kill()
    until(lambda: about_consul(server, kind="agent.silent", host="client"), "the failed member")
    assert watcher.secret not in server.logs()


def test_a_zombie_behind_a_deny_rule_is_not_clean_and_a_mesh_service_in_step_is(consul):
    upstream = {"DestinationName": "db", "LocalBindPort": 5432, "Datacenter": "dc1"}
    routing = {
        "Address": "127.0.0.9",
        "Weights": {"Passing": 7, "Warning": 0},
        "TaggedAddresses": {"wan": {"Address": "192.0.2.1", "Port": 443}},
        "Connect": {"SidecarService": {"Proxy": {"Upstreams": [upstream]}}},
    }
    register(consul, "meshed", **routing)
    register(consul, "native", Connect={"Native": True})
    denied = mint(consul, WATCHER + 'service "hidden" { policy = "deny" }')
    assert checked(consul.agent_url, denied) == (0, [])

    doomed = mint(consul, 'service "hidden" { policy = "write" } service "weighted" { policy = "write" }')
    register(consul, "weighted", doomed)
    consul.server.call("DELETE", f"acl/token/{doomed.id}").raise_for_status()
    register(consul, "hidden", doomed)
    register(consul, "weighted", doomed, Weights={"Passing": 9, "Warning": 1})

    _, (stale, unseen) = checked(consul.agent_url, denied)
    assert "the weight is 9 passing" in stale["cause"]
    assert "deny rule" in unseen["cause"]


def test_a_weak_token_or_an_unreachable_agent_gives_could_not_tell(own_server, consul):
    server, nobody = own_server(HEARTBEAT=1).start(), f"http://127.0.0.1:{free_port()}"
    plant_faults(consul)
    blind = mint(consul, NO_NODE_READ)
    narrow = mint(
        consul, AGENT_READ + 'node_prefix "" { policy = "read" } service_prefix "healthy" { policy = "read" }'
    )

    for url, token, why in [
        (consul.agent_url, blind, "lacks node:read"),
        (consul.agent_url, narrow, "lacks service:read"),
        (consul.agent_url, "", "agent:read"),
        (consul.agent_url, "0b1e9c1e-0000-4000-8000-000000000000", "does not know the token"),
        (nobody, blind, "connection refused"),
    ]:
        status, (finding,) = checked(url, token)
        assert (status, finding["kind"]) == (3, "source.unobserved")
        assert why in finding["cause"]

    trial = server.api("POST", "consul/test/", {"url": consul.server_url, "token": blind.secret})
    assert [each["right"] for each in trial["missing_rights"]] == ["node:read"]
    watch(server, consul, blind, nobody)
    pusher = push_from(server, consul, blind)
    unobserved = ("source.unobserved", "", "dc1")
    found = wait_for_exactly(server, [unobserved, ("source.unobserved", "client", "Consul agent")])
    assert all("lacks node:read" in each["cause"] for each in found)

    server.api("POST", f"hosts/{pusher.name}/retire/")
    watcher = mint(consul, WATCHER)
    server.api("PATCH", "consul/clusters/dc1/", {"token": watcher.secret})
    until(lambda: any("connection refused" in each["cause"] for each in about_consul(server, subject="dc1")))
    wait_for_exactly(server, [unobserved, *PLANTED])

    # For 30 s the agent still shows this token every service, while the catalog shows it none.
    policy = consul.server.read(f"acl/token/{watcher.id}")["Policies"][0]
    nodes_only = AGENT_READ + 'node_prefix "" { policy = "read" }'
    consul.server.call("PUT", f"acl/policy/{policy['ID']}", json={**policy, "Rules": nodes_only}).raise_for_status()
    status, found = checked(consul.agent_url, watcher)
    assert (status, [each["kind"] for each in found]) == (3, ["source.unobserved"])
    until(lambda: any("only in part" in each["cause"] for each in about_consul(server, subject="dc1")))
    assert identities(about_consul(server)) == sorted([unobserved, *PLANTED])

    consul.server.process.kill()
    until(lambda: any("cannot be read" in each["cause"] for each in about_consul(server, subject="dc1")))
    assert identities(about_consul(server)) == sorted([unobserved, *PLANTED])
    assert checked(consul.agent_url, consul.token)[0] == 3


def test_two_minutes_of_churn_give_no_finding(own_server, consul):
    server, watcher = own_server(HEARTBEAT=3).start(), mint(consul, WATCHER)
    watch(server, consul, watcher)
    pusher, done = push_from(server, consul, watcher), threading.Event()

    def churn():
        turn = 0
        while not done.wait(0.25):
            turn += 1
            register(consul, "churn", ID=f"churn-{turn % 4}", Port=1000 + turn)
            consul.agent.call("PUT", f"agent/service/deregister/churn-{(turn + 2) % 4}")
        return turn

    with ThreadPoolExecutor() as pool:
        turns, end = pool.submit(churn), time.monotonic() + CHURN_SECONDS
        try:
            while time.monotonic() < end:
                assert checked(consul.agent_url, watcher) == (0, [])
                time.sleep(max(0, min(12, end - time.monotonic())))  # here the length of time is what is tested
        finally:
            done.set()

    assert turns.result() > 50
    assert about_consul(server, state="") == []
    assert {node["name"]: node["url"] for node in server.rows("consul/nodes", coverage="observed")} == {
        "client": consul.agent_url,
        "server": consul.server_url,
    }
    assert "pushes" in server.rows("consul/nodes", q="client")[0]["reason"]
    assert "watching client" in pusher.status()


def test_the_command_honours_consuls_variables_for_tls_and_sockets(tmp_path):
    for arguments in (["ca", "create"], ["cert", "create", "-server"], ["cert", "create", "-cli"]):
        subprocess.run([peer_program("consul"), "tls", *arguments], cwd=tmp_path, check=True, capture_output=True)
    ca, port = tmp_path / "trusted" / "ca.pem", free_port()
    ca.parent.mkdir()
    (tmp_path / "consul-agent-ca.pem").rename(ca)
    tls = {"cert_file": f"{tmp_path}/dc1-server-consul-0.pem", "key_file": f"{tmp_path}/dc1-server-consul-0-key.pem"}
    settings = {"server": True, "bootstrap": True, "performance": {"raft_multiplier": 1}, "acl": {"enabled": False}}
    node = ConsulNode(tmp_path, "solo", "", **settings, **tls, ca_file=str(ca), verify_incoming_https=True)
    listeners = f'ports {{ https = {port} }} addresses {{ http = "127.0.0.1 unix://{tmp_path}/s" }}'
    node.process.command += ["-hcl", listeners]
    secure = {
        "CONSUL_HTTP_ADDR": f"127.0.0.1:{port}",
        "CONSUL_HTTP_SSL": "true",
        "CONSUL_CLIENT_CERT": tmp_path / "dc1-cli-consul-0.pem",
        "CONSUL_CLIENT_KEY": tmp_path / "dc1-cli-consul-0-key.pem",
    }
    try:
        node.start()
        for variables, said in [
            ({**secure, "CONSUL_CACERT": ca, "CONSUL_TLS_SERVER_NAME": "server.dc1.consul"}, "Clean"),
            ({**secure, "CONSUL_CAPATH": ca.parent}, "Clean"),
            ({**secure, "CONSUL_HTTP_SSL_VERIFY": "false"}, "Clean"),
            ({"CONSUL_HTTP_ADDR": f"unix://{tmp_path}/s"}, "Clean"),
            (secure, "not trusted"),
            ({**secure, "CONSUL_CACERT": ca, "CONSUL_TLS_SERVER_NAME": "other.consul"}, "not trusted"),
            ({"CONSUL_HTTP_ADDR": f"https://127.0.0.1:{port}", "CONSUL_CACERT": ca}, "client certificate"),
        ]:
            result = check_consul(**variables)
            assert said in result.stdout
            assert result.returncode == (0 if said == "Clean" else 3)
    finally:
        node.process.kill()
