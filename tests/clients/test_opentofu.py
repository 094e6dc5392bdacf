import json
import shutil

from tests.clients.installed import FILES, PREFIX, run
from tests.support.datacenters import AGAINST_CONSUL, rule

RULES = (
    'acl = "write"\n',
    rule("agent_prefix", "", "read"),
    rule("key_prefix", "billing/", "write"),
    rule("key_prefix", "state/billing", "write"),
    rule("session_prefix", "", "write"),
    rule("node", "ledger", "write"),
    rule("service", "ledger", "write"),
)


def test_opentofu_converges_reads_a_secret_back_and_mends_drift(datacenter, agent, tmp_path):
    shutil.copy(FILES / "main.tf", tmp_path)
    env = {"CONSUL_HTTP_ADDR": f"127.0.0.1:{agent.port}", "CONSUL_HTTP_TOKEN": datacenter.token(*RULES)}
    env |= {"TF_CLI_ARGS": "-no-color", "TF_VAR_old_consul": json.dumps(AGAINST_CONSUL)}

    def tofu(*arguments):
        return run(tmp_path, "tofu", *arguments, env=env)

    def converge(edition):
        env["TF_VAR_edition"] = str(edition)
        applied = tofu("apply", "-auto-approve")
        assert "No changes." in tofu("plan", "-detailed-exitcode")
        secret = tofu("output", "-raw", "secret")
        assert agent.call("GET", "kv/billing/edition?raw", secret).text == str(edition)
        (entry,) = agent.read("health/service/ledger?passing", secret)
        assert (entry["Node"]["Address"], entry["Service"]["Port"]) == ("192.0.2.10", 5430 + edition)
        return applied, secret

    tofu("init", f"-plugin-dir={PREFIX / 'plugins'}")
    _, secret = converge(1)
    assert secret in agent.call("GET", "kv/state/billing?raw").text
    applied, kept = converge(2)
    assert "0 added, 5 changed, 0 destroyed" in applied
    assert kept == secret

    token = agent.read("acl/token/self", secret)
    for path in (f"acl/token/{token['AccessorID']}", f"acl/policy/{token['Policies'][0]['ID']}", "kv/billing/?recurse"):
        agent.call("DELETE", path).raise_for_status()
    agent.call("PUT", "catalog/deregister", json={"Node": "ledger"}).raise_for_status()
    assert converge(2)[1] != secret

    tofu("destroy", "-auto-approve")
    assert agent.read("catalog/node/ledger") is None
    assert agent.call("GET", "kv/billing/?recurse").status_code == 404
    assert "billing" not in [each["Name"] for path in ("acl/policies", "acl/roles") for each in agent.read(path)]
