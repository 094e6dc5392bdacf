"""A host's maintenance, with a real server and real agents."""

import base64
import json

import dns.message
import dns.query
import pytest

from tests.support.fleet import READ_ALL, unique
from tests.support.programs import free_port
from tests.support.waiting import until

TEMPLATE = "{% for each in services(vars.service) %}{{ each.id }} {% endfor %}"


@pytest.mark.both_stacks
def test_a_host_leaves_discovery_and_stands_still_and_all_returns_by_itself(server, name, tmp_path):
    environment, port = unique("prod"), free_port()
    upstreams, motd = tmp_path / "upstreams", tmp_path / "motd"
    groups = [
        {"match": {"labels": {"role": role}}, "resources": [{"type": "file", **resource}]}
        for role, resource in (
            ("balancer", {"path": str(upstreams), "template": "upstreams"}),
            ("backend", {"path": str(motd), "content": "as declared"}),
        )
    ]
    files = {"site.yaml": json.dumps({"variables": {"service": name}, "groups": groups}), "files/upstreams": TEMPLATE}
    encoded = {path: base64.b64encode(text.encode()).decode() for path, text in files.items()}
    server.api("POST", f"environments/{environment}/revisions/", {"files": encoded})
    server.api("PATCH", f"environments/{environment}/", {"on_drift": "correct", "soak_seconds": 0})
    configured = ("--configure", "--allow-plain-http")
    backend = server.agent(*configured, environment=environment, labels={"role": "backend"})
    backend.add(name, ID="a", Address="192.0.2.1")
    env = {"TRIMTAB_DNS_TOKEN": server.token(rules=READ_ALL).secret}
    balancer = server.agent(
        *configured, "--dns", f"127.0.0.1:{port}", env=env, environment=environment, labels={"role": "balancer"}
    )
    balancer.add(name, ID="b", Address="192.0.2.2")
    route = f"hosts/{backend.name}/maintenance/"

    def discovered():
        """By the other agent's API, its DNS and its template."""
        answer = dns.query.udp(dns.message.make_query(f"{name}.service.consul", "A"), "127.0.0.1", 10, port)
        addresses = sorted(str(each) for records in answer.answer for each in records)
        return sorted(balancer.passing(name)), addresses, sorted(upstreams.read_text().split())

    both = (["a", "b"], ["192.0.2.1", "192.0.2.2"], ["a", "b"])
    until(lambda: upstreams.exists() and motd.exists() and discovered() == both, "both instances")

    server.api("POST", route, {"reason": "new disks", "seconds": 600})
    assert server.passing(name) == ["b"]
    until(lambda: discovered() == (["b"], ["192.0.2.2"], ["b"]), "the other agent to drop it")
    until(lambda: "new disks" in backend.status(), "its agent to hear of it")
    motd.write_text("by hand")
    backend.process.stop()
    backend.start()
    until(lambda: "new disks" in backend.status(), "its agent to return")
    assert (motd.read_text(), server.passing(name)) == ("by hand", ["b"])
    runs = len(server.rows("runs", host=backend.name))

    server.api("POST", route, {"seconds": 1})
    until(lambda: discovered() == both and motd.read_text() == "as declared", "all to return")
    until(lambda: len(server.rows("runs", host=backend.name)) > runs, "the run's report")
    assert server.api("GET", f"hosts/{backend.name}/")["maintenance"] is None
