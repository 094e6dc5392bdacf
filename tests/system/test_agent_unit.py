"""A revision restarts the agent that applies it, under the shipped unit and real systemd."""

import base64
import json

import pytest

from tests.support.fleet import AGENT, unique
from tests.support.installs import ROOT
from tests.support.throwaway.hosts import GATEWAY, reaching
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("systemd")


def test_a_service_that_restarts_the_agents_own_unit_lets_the_run_finish_and_report(server, systemd_host):
    host, name, environment = systemd_host, unique("agent"), unique("fleet")
    settings, after = f"/etc/{name}.env", f"/run/{name}.after"
    unit = (ROOT / "deploy/systemd/trimtab-agent.service").read_text()
    unit = unit.replace("/opt/trimtab-agent/bin/trimtab-agent", str(AGENT)).replace("/etc/trimtab/agent.env", settings)
    options = f"--configure --allow-plain-http --name {name} --http off --dns off"
    join = server.join_secret(environment=environment)
    resources = [
        {"type": "line", "path": settings, "line": "WORD=new"},
        {"type": "service", "name": name, "state": "running", "on_change": settings},
        {"type": "file", "path": after, "content": "the run went on"},
    ]
    manifest = base64.b64encode(json.dumps({"resources": resources}).encode()).decode()
    server.api("POST", f"environments/{environment}/revisions/", {"files": {"site.yaml": manifest}})
    host.write(
        {
            f"/etc/systemd/system/{name}.service": unit.replace("/var/lib/trimtab-agent", f"/var/lib/{name}"),
            settings: f"SERVER=http://{GATEWAY}:{server.port}\nOPTIONS={options}\nTRIMTAB_JOIN={join}\n",
        }
    )
    with reaching(host.below, server.port):
        host.run(f"systemctl start {name}")
        try:
            until(lambda: len(server.rows("runs", host=name)) == 2, "a run before and after the restart", seconds=240)
            started_with = host.run(f"cat /proc/$(systemctl show -P MainPID {name})/environ")
            states = [run["state"] for run in server.rows("runs", host=name)]
        finally:
            print(host.run(f"systemctl stop {name}; journalctl -u {name}"))

    assert states == ["unchanged", "intentional"]
    assert "WORD=new" in started_with
    assert host.run(f"cat {after}") == "the run went on"
