import contextlib
import json

from tests.clients.installed import daemon
from tests.support.datacenters import rule
from tests.support.fleet import client, fetch
from tests.support.programs import free_port
from tests.support.waiting import until

RULES = (
    rule("service", "vault", "write"),
    rule("node_prefix", "", "read"),
    rule("key_prefix", "vault/", "write"),
    rule("session_prefix", "", "write"),
)


class Vault:
    def __init__(self, stack, agent, token, home, logs):
        self.port = free_port()
        self.id, url = f"vault:127.0.0.1:{self.port}", f"http://127.0.0.1:{self.port}"
        consul = {"consul": {"address": f"127.0.0.1:{agent.port}", "token": token}}
        cluster = f"127.0.0.1:{free_port()}"
        settings = {
            "api_addr": url,
            "cluster_addr": f"https://{cluster}",
            "listener": {"tcp": {"address": f"127.0.0.1:{self.port}", "cluster_address": cluster, "tls_disable": True}},
            "disable_mlock": True,
            "storage": consul,
            "service_registration": consul,
        }
        config = home / f"{self.port}.json"
        config.write_text(json.dumps(settings))
        self.http = stack.enter_context(client(url))
        self.process = stack.enter_context(
            daemon(home, logs / f"{self.port}.log", "vault", "server", "-config", config)
        )
        until(lambda: not self.process.running or fetch(self.port, "/v1/sys/seal-status").is_success, "Vault")
        assert self.process.running, self.process.output()

    def call(self, method, path, token="", **body):
        reply = self.http.request(method, f"/v1/{path}", json=body or None, headers={"X-Vault-Token": token})
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None


def test_two_vaults_share_their_storage_register_and_hand_over(datacenter, agent, other_agent, home, tmp_path):
    token = datacenter.token(*RULES)

    def wait_for(tag, vault):
        until(lambda: agent.listed("vault", f"?passing&tag={tag}") == [vault.id], f"{vault.id} to be listed as {tag}")

    with contextlib.ExitStack() as stack:
        first = Vault(stack, agent, token, home, tmp_path)
        until(lambda: agent.check_states("vault") == ["critical"], "the sealed Vault to be listed")
        made = first.call("PUT", "sys/init", secret_shares=1, secret_threshold=1)
        key, root = made["keys"][0], made["root_token"]
        first.call("PUT", "sys/unseal", key=key)
        wait_for("active", first)
        first.call("PUT", "sys/mounts/shop", root, type="kv")
        first.call("PUT", "shop/db", root, password="swordfish")

        second = Vault(stack, other_agent, token, home, tmp_path)
        second.call("PUT", "sys/unseal", key=key)
        wait_for("standby", second)
        first.call("PUT", "sys/seal", root)
        wait_for("active", second)
        until(lambda: agent.passing("vault") == [second.id], "the sealed Vault's check to fail")
        assert second.call("GET", "shop/db", root)["data"] == {"password": "swordfish"}
        assert "unable to talk with Consul" not in second.process.output()
    until(lambda: agent.listed("vault") == [], "both to deregister")
