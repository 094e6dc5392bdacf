"""What the agent says of itself and of its own services' health, and aliases across hosts."""

import socket

import pytest

from tests.support.fleet import READ_ALL, unique
from tests.support.programs import free_port
from tests.support.waiting import until


def health(agent, name, token=...):
    reply = agent.call("GET", f"agent/health/service/name/{name}?format=text", token)
    return reply.status_code, reply.text


def test_nomad_finds_all_that_it_fingerprints_and_compares(server, name):
    port = free_port()
    agent = server.agent("--dns", f"127.0.0.1:{port}")
    itself = agent.read("agent/self")
    config, debug = itself["Config"], itself["DebugConfig"]
    assert all(isinstance(part, dict) for part in itself.values())
    assert (config["Server"], config["NodeName"], config["Version"]) == (False, agent.name, "1.22.0")
    assert (config["Revision"][:8], config["Datacenter"]) == ("trimtab-", "dc1")
    assert (itself["Member"]["Addr"], itself["Member"]["Tags"]["segment"]) == ("127.0.0.1", "")
    assert (debug["ConnectEnabled"], debug["GRPCPort"], debug["GRPCTLSPort"], debug["DNSPort"]) == (False, -1, -1, port)
    assert f"udp://127.0.0.1:{port}" in debug["DNSAddrs"]

    compared = {
        "ID": f"_nomad-task-{name}",
        "Address": "web.example",
        "Port": 21000,
        "Tags": ["b", "a"],
        "Meta": {"external-source": "nomad"},
        "TaggedAddresses": {"public_wan": {"Address": "198.51.100.7", "Port": 443}},
        "Weights": {"Passing": 5, "Warning": 0},
        "EnableTagOverride": True,
    }
    check = {"CheckID": "_nomad-check-1", "TCP": f"127.0.0.1:{port}", "Interval": "1m30s", "Timeout": "500ms"}
    blank = {"Check": None, "Connect": None, "Locality": None, "Ports": None, "Kind": ""}
    agent.register(name, **compared, **blank, Checks=[{**check, "FailuresBeforeCritical": 3}]).raise_for_status()

    for read in (agent.services()[compared["ID"]], agent.read(f"agent/service/{compared['ID']}")):
        assert {key: read[key] for key in compared} == compared
    assert agent.read(f"catalog/service/{name}")[0]["ServiceTaggedAddresses"] == compared["TaggedAddresses"]
    assert [agent.read("agent/checks")["_nomad-check-1"][key] for key in ("Interval", "Timeout")] == ["1m30s", "500ms"]
    gone = agent.call("PUT", "agent/check/deregister/gone")
    assert gone.text == 'Unknown check ID "gone". Ensure that the check ID is passed, not the check name.'
    assert "does not have associated TTL" in agent.call("PUT", "agent/check/pass/_nomad-check-1").text


def test_a_reload_answers_200_only_when_the_catalog_has_every_file(server, agent, name):
    ports = [{"name": "http", "port": 80, "default": True}, {"name": "metrics", "port": 9090}]
    agent.write_file(name, server.token(name), ports=ports, locality={"region": "eu", "zone": "b"})
    agent.write_file(f"{name}-unix", server.token(f"{name}-unix"), socket_path="/run/a.sock")
    assert (
        agent.call("PUT", "agent/reload", server.token(rules='agent_prefix "" { policy = "read" }')).status_code == 403
    )

    agent.call("PUT", "agent/reload").raise_for_status()
    (listed,) = server.read(f"catalog/service/{name}")
    assert (listed["ServicePort"], [each["Name"] for each in listed["ServicePorts"]]) == (80, ["http", "metrics"])
    assert listed["ServiceLocality"] == {"Region": "eu", "Zone": "b"}
    assert agent.read(f"health/service/{name}-unix")[0]["Service"]["SocketPath"] == "/run/a.sock"

    for fields, words in (({"port": "80"}, "service.port must be"), ({}, "token")):
        path = agent.write_file(f"{name}-bad", **fields)
        refused = agent.call("PUT", "agent/reload")
        assert (refused.status_code, f"{path}: " in refused.text, words in refused.text) == (400, True, True)
    assert health(agent, f"{name}-bad") == (503, "critical")


@pytest.mark.both_stacks
def test_a_hosts_maintenance_shows_in_its_own_health_and_in_an_alias_on_another(server, name):
    backend, front, alias = server.agent(), server.agent(), unique("alias")
    backend.add(name)
    token = server.token(alias, rules=READ_ALL)
    front.add(alias, token, Check={"AliasNode": backend.name, "AliasService": name, "Status": "passing"})
    until(lambda: server.passing(alias) == [alias])
    assert (health(backend, name, token), health(backend, name, None)[0]) == ((200, "passing"), 403)

    server.api("POST", f"hosts/{backend.name}/maintenance/", {"seconds": 600})
    until(lambda: health(backend, name) == (503, "maintenance") and server.check_states(alias) == ["critical"])
    backend.mark("pass", name, note="news for the server").raise_for_status()
    assert health(backend, name) == (503, "maintenance")

    server.api("DELETE", f"hosts/{backend.name}/maintenance/")
    until(lambda: health(backend, name) == (200, "passing") and server.passing(alias) == [alias])

    server.delete(token)
    until(lambda: server.check_states(alias) == ["critical"])


def test_an_agent_that_restarts_with_no_server_still_knows_of_its_hosts_maintenance(server, name):
    agent = server.agent()
    agent.add(name)
    server.api("POST", f"hosts/{agent.name}/maintenance/", {"seconds": 600})
    until(lambda: health(agent, name) == (503, "maintenance"))

    agent.process.stop()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        command = agent.process.command
        command[command.index("--server") + 1] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        agent.start(connected=False)

        assert health(agent, name) == (503, "maintenance")


def test_an_alias_keeps_its_makers_rights_when_a_wider_token_registers_its_service(server, agent, name):
    alias = unique("alias")
    agent.add(name)
    agent.add(alias, server.token(alias), Check={"AliasService": name})

    agent.register(alias, Port=81).raise_for_status()
    agent.call("PUT", "agent/check/register", json={"Name": "wide", "ServiceID": alias, "AliasService": name})

    until(lambda: agent.read("agent/checks")["wide"]["Status"] == "passing")
    narrow = agent.read("agent/checks")[f"service:{alias}"]
    assert (narrow["Status"], "lacks service:read" in narrow["Output"]) == ("critical", True)
