import json
import re

from tests.clients.installed import BIN, FILES, daemon, run
from tests.support.datacenters import AGAINST_CONSUL, rule
from tests.support.fleet import fetch
from tests.support.programs import free_port
from tests.support.waiting import until

RULES = (
    rule("agent_prefix", "", "read"),
    rule("node_prefix", "", "read"),
    rule("service_prefix", "", "write"),
    rule("key_prefix", "shop/", "read"),
)


def settings(home, port, agent):
    return {
        "data_dir": str(home / "data"),
        "log_level": "trace",
        "bind_addr": "127.0.0.1",
        "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
        "ports": {"http": port, "rpc": free_port(), "serf": free_port()},
        "disable_update_check": True,
        "disable_anonymous_signature": True,
        "server": {"enabled": True, "bootstrap_expect": 1},
        "client": {
            "enabled": True,
            "network_interface": "lo",
            "preferred_address_family": "ipv4",
            "cpu_total_compute": 1000,
            "options": {
                "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean",
                "driver.allowlist": "raw_exec",
            },
        },
        "plugin": [{"raw_exec": {"config": {"enabled": True}}}],
        "consul": {"address": f"127.0.0.1:{agent.port}"},
    }


def test_nomad_runs_a_job_with_a_service_a_check_and_a_template(datacenter, agent, other_agent, home, tmp_path):
    port, config = free_port(), home / "nomad.json"
    config.write_text(json.dumps(settings(home, port, agent)))
    env = {"CONSUL_HTTP_TOKEN": datacenter.token(*RULES)}  # templates do not get the token of Nomad's file
    variables = [f"-var=python={BIN / 'python'}", *(['-var=oldest_consul=["1.7.0"]'] if AGAINST_CONSUL else [])]

    def job(*arguments):
        return run(home, "nomad", "job", *arguments, env={"NOMAD_ADDR": f"http://127.0.0.1:{port}"})

    def listed(path, field):
        reply = fetch(port, f"/v1/{path}")
        return [each[field] for each in reply.json()] if reply.is_success else []

    def put(key, value):
        other_agent.call("PUT", f"kv/shop/{key}", content=value).raise_for_status()

    with daemon(home, tmp_path / "nomad.log", "nomad", "agent", "-config", config, env=env) as nomad:
        until(lambda: not nomad.running or listed("nodes", "Status") == ["ready"], "Nomad's client")
        assert nomad.running, nomad.output()
        put("prices/tea", "3")
        job("run", "-detach", *variables, FILES / "shop.nomad.hcl")
        until(lambda: "kv.block(shop/greeting)" in nomad.output(), "the template to wait for its key")
        put("greeting", "hello")
        until(lambda: listed("deployments", "Status") == ["successful"], "Nomad to see the check pass")

        (entry,) = other_agent.read("health/service/shop?passing")
        service = entry["Service"]
        assert (service["Tags"], service["Meta"]["team"], service["Weights"]["Passing"]) == (["v1"], "sales", 5)
        assert service["TaggedAddresses"]["public"]["Address"] == "192.0.2.7"
        page = ["hello", "default", "tea=3", str(service["Port"])]
        until(lambda: fetch(service["Port"], "/page").text.split() == page, "the template to list the service")
        put("greeting", "goodbye")
        until(lambda: fetch(service["Port"], "/page").text.startswith("goodbye"), "the template to follow the key")
        until(lambda: len(agent.passing("nomad")) == 3 and agent.passing("nomad-client"), "Nomad's own services")

        settled = len(nomad.output())
        until(lambda: "execute sync: reason=periodic" in nomad.output()[settled:], "Nomad to compare, as each 30 s")
        job("stop", "-detach", "shop")
        until(lambda: " deregistered_services=1" in nomad.output()[settled:], "Nomad to deregister")
        until(lambda: other_agent.listed("shop") == [], "the service to go")
        log = nomad.output()

    assert set(re.findall(r" registered_(?:services|checks)=(\d+)", log[settled:])) == {"0"}
    complaints = re.findall(r".*\[(?:WARN|ERROR)\] +(?:\S*consul|agent: \((?:view|runner)).*", log)
    assert not complaints or AGAINST_CONSUL  # 1.7.3 lacks some of what Nomad fingerprints
