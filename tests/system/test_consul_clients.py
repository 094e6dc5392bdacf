"""Consul's real clients, given only Trimtab's address and a token."""

import json
import subprocess

import consul
import pytest

from tests.support.fleet import READ_ALL, fetch
from tests.support.programs import free_port, peer_program, running
from tests.support.waiting import until


def test_the_consul_command(agent, name, tmp_path):
    command = peer_program("consul")
    env = {"CONSUL_HTTP_ADDR": f"127.0.0.1:{agent.port}", "CONSUL_HTTP_TOKEN": agent.admin_secret}

    def run(line, *more, succeeds=True):
        done = subprocess.run([command, *line.split(), *more], env=env, capture_output=True, text=True, timeout=45)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stdout if succeeds else done.stderr

    run(f"acl policy create -name {name} -rules", 'agent_prefix "" { policy = "read" }')
    run(f"acl policy update -name {name} -description changed")
    assert "changed" in run(f"acl policy read -name {name}")
    assert name in run("acl policy list")
    token = json.loads(run(f"acl token create -format json -policy-name {name} -service-identity {name}"))
    run(f"acl token update -id {token['AccessorID']} -description mine -merge-policies -merge-service-identities")
    assert token["AccessorID"] in run("acl token list")

    env["CONSUL_HTTP_TOKEN"] = token["SecretID"]
    assert "mine" in run("acl token read -self")
    assert "Permission denied" in run("services register -name other", succeeds=False)
    run(f"services register -name {name} -id {name}-1 -port 80 -address 127.0.0.9 -tag v1 -meta team=a")
    definition = tmp_path / "service.hcl"
    definition.write_text(f'service {{\nname = "{name}"\ncheck {{\nttl = "10m"\n}}\n}}')
    run("services register", definition)
    assert run("catalog services -tags").split() == [name, "v1"]
    assert run(f"catalog services -node {agent.name}").split() == [name]
    assert agent.name in run(f"catalog nodes -detailed -service {name} -filter", "ServiceMeta.team == a")
    assert run("catalog datacenters").split() == ["dc1"]
    assert run("members").splitlines()[1].split()[:4] == [agent.name, "127.0.0.1:0", "alive", "client"]
    assert "501" in run("keyring -list", succeeds=False)

    watch = [command, "watch", "-type=service", f"-service={name}", "-passingonly=true", "cat"]
    with running(watch, tmp_path / "watch.log", env) as watcher:
        until(lambda: f"{name}-1" in watcher.output(), "the watch's first answer")
        run(f"maint -enable -service {name}-1 -reason patching")
        until(lambda: watcher.output().endswith("[]\n"), "the watch to lose the instance")
    assert "patching" in run("maint")
    run(f"maint -disable -service {name}-1")
    assert agent.passing(name) == [f"{name}-1"]
    run(f"services deregister -id {name}-1")
    assert agent.listed(name) == [name]

    env["CONSUL_HTTP_TOKEN"] = agent.admin_secret
    run(f"acl token delete -id {token['AccessorID']}")
    run(f"acl policy delete -name {name}")
    assert agent.call("GET", "catalog/services", token["SecretID"]).status_code == 403
    assert agent.call("GET", f"acl/policy/name/{name}").status_code == 404


def test_prometheus_finds_a_target_and_drops_it_after_removal(server, agent, name, target, tmp_path):
    port, token = free_port(), server.token(rules=READ_ALL + 'agent_prefix "" { policy = "read" }')
    agent.add(name, Port=target.server_port, Tags=["metrics"], Meta={"team": "a"})
    discovery = {"server": f"127.0.0.1:{agent.port}", "token": token.secret, "refresh_interval": "100ms"}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"scrape_configs": [{"job_name": "fleet", "consul_sd_configs": [discovery]}]}))
    command = [peer_program("prometheus"), f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}"]
    command += [f"--storage.tsdb.path={tmp_path / 'data'}"]

    def targets():
        reply = fetch(port, "/api/v1/targets")
        return reply.json()["data"]["activeTargets"] if reply.is_success else None

    with running(command, tmp_path / "prometheus.log") as prometheus:
        (found,) = until(targets, "Prometheus to find the target")
        assert found["labels"]["instance"] == target.address
        assert found["discoveredLabels"]["__meta_consul_service_metadata_team"] == "a"
        agent.deregister(name).raise_for_status()
        until(lambda: targets() == [], "Prometheus to drop the target")
    assert "level=error" not in prometheus.output()


def test_traefik_routes_a_request_and_stops_when_the_check_fails(server, agent, name, target, tmp_path):
    port, token = free_port(), server.token(rules=READ_ALL)
    agent.add(name, Port=target.server_port, Tags=[f"traefik.http.routers.{name}.rule=Path(`/shop`)"])
    endpoint = {"address": f"127.0.0.1:{agent.port}", "token": token.secret}
    settings = {
        "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
        "entryPoints": {"web": {"address": f"127.0.0.1:{port}"}},
        "providers": {"providersThrottleDuration": "10ms", "consulCatalog": {"endpoint": endpoint, "watch": True}},
    }
    config = tmp_path / "traefik.yml"
    config.write_text(json.dumps(settings))

    with running([peer_program("traefik"), f"--configFile={config}"], tmp_path / "traefik.log") as traefik:
        until(lambda: fetch(port, "/shop").text == "fine", "Traefik to route")
        agent.mark("fail", name).raise_for_status()
        until(lambda: fetch(port, "/shop").status_code == 404, "Traefik to drop the route")
    assert "ERR" not in traefik.output()


def test_py_consul(agent, name, monkeypatch):
    monkeypatch.delenv("CONSUL_HTTP_ADDR", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    admin = consul.Consul("127.0.0.1", agent.port, token=agent.admin_secret)
    rules = {"service": {name: {"policy": "write"}}, "node_prefix": {"": {"policy": "read"}}}
    policy = admin.acl.policy.create(name, rules=rules)
    token = admin.acl.token.create(policies_id=[policy["ID"]])
    own = consul.Consul("127.0.0.1", agent.port, token=token["SecretID"])

    weights = {"Passing": 5, "Warning": 1}
    assert own.agent.service.register(name, port=80, tags=["v1"], weights=weights, check=consul.Check.ttl("10m"))
    index, entries = own.health.service(name, passing=True)
    assert entries == []
    assert own.agent.check.ttl_pass(f"service:{name}", notes="up")
    _, (entry,) = own.health.service(name, passing=True, tag="v1", index=index, wait="30s")
    assert (entry["Service"]["Weights"], entry["Checks"][1]["Output"]) == (weights, "up")
    assert own.catalog.services()[1] == {name: ["v1"]}
    assert own.status.peers() == [own.status.leader()]
    with pytest.raises(consul.ACLPermissionDenied):
        own.agent.service.register("other")
    with pytest.raises(consul.ConsulException, match="is not supported"):
        own.event.list()
    assert own.agent.service.deregister(name)
    assert own.catalog.service(name)[1] == []
