import re

from tests.clients.installed import BIN, FILES, run
from tests.support.datacenters import rule

RULES = (
    'acl = "write"\n',
    rule("key_prefix", "mail/", "write"),
    rule("service", "mail", "write"),
    rule("session_prefix", "", "write"),
)


def test_ansible_converges_and_reads_a_secret_back(datacenter, agent, tmp_path):
    secret_file = tmp_path / "secret"
    fixed = {"consul_port": agent.port, "consul_token": datacenter.token(*RULES), "secret_file": secret_file}
    fixed["ansible_python_interpreter"] = BIN / "python"
    env = {"ANSIBLE_PIPELINING": "true", "ANSIBLE_REMOTE_TEMP": str(tmp_path), "NO_PROXY": "127.0.0.1"}

    def changes(wanted="present", **variables):
        given = [f"--extra-vars={key}={value}" for key, value in (fixed | variables | {"wanted": wanted}).items()]
        said = run(tmp_path, "ansible-playbook", *given, FILES / "playbook.yml", env=env)
        return int(re.search(r" changed=(\d+)", said)[1])

    assert changes(edition=1, once=True) == 8
    assert agent.check_states("mail") == ["critical"]
    assert "mail" in [session["Name"] for session in agent.read("session/list")]
    assert changes(edition=1) == 0  # it would write the file again if the token's secret had not come back

    assert changes(edition=2) == 5
    assert changes(edition=2) == 0
    assert agent.call("GET", "kv/mail/edition?raw", secret_file.read_text()).text == "2"
    assert agent.read("agent/service/mail", secret_file.read_text())["Port"] == 26

    assert changes("absent", edition=2) == 5
    assert changes("absent", edition=2) == 0
