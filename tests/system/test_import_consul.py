"""`trimtab import-consul`, from the real Consul."""

import base64
import json
import os
import subprocess
import uuid
from functools import partial
from urllib.parse import quote

import pytest

from project.commands.tls import issue
from tests.support.consul import Consul, ConsulNode
from tests.support.fleet import READ_ALL, TRIMTAB
from tests.support.programs import free_port, peer_program
from tests.support.waiting import until

ANONYMOUS = "00000000-0000-0000-0000-000000000002"
VALUE = "a-value-that-nobody-may-print"
APP = 'key_prefix "app/" { policy = "write" }\nkey "app/private" { policy = "deny" }\noperator = "read"'
KEYS = {"app/db": VALUE.encode(), "app/private": b"no", "app/empty/": b"", "old/ü %?#": bytes(range(256)) * 2048}


class Site:
    def __init__(self, consul, server):
        self.consul, self.server, self.token, self.printed = consul, server, consul.admin_secret, ""

    def put(self, path, body=None, **options):
        return self.consul.call("PUT", path, json=body, **options).raise_for_status().json()

    def token_with(self, *policies, **fields):
        return self.put("acl/token", {"Policies": [{"Name": name} for name in policies], **fields})

    def run(self, *words, token=None, **variables):
        env = {"TRIMTAB_URL": self.server.url, "TRIMTAB_TOKEN": self.server.admin_secret}
        env |= {"CONSUL_HTTP_TOKEN": self.token if token is None else token} | variables
        command = [TRIMTAB, "import-consul", "--address", self.consul.url, *words]
        done = subprocess.run(
            command, env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
        self.printed += done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout or done.stderr

    def actions(self, *words):
        status, text = self.run("--json", *words)
        return status, {each["name"]: each["action"] for each in json.loads(text)["things"]}

    def consuls_index(self):
        """Not Raft's own, which moves by itself."""
        lists = ("kv/?keys", "acl/tokens", "acl/policies", "acl/roles", "session/list", "catalog/service/db")
        return [self.consul.call("GET", path).headers["X-Consul-Index"] for path in lists]


@pytest.fixture
def site(tmp_path, own_server):
    with Consul(tmp_path / "consul", agent=False) as consul:
        server = own_server()
        server.start_web()
        yield Site(consul.server, server)


def fill(site):
    """Returns the secrets of the tokens that are to carry over."""
    for name, rules in {"app": APP, "dns": READ_ALL, "typo": 'key_prefx "app/" { policy = "deny" }'}.items():
        site.put("acl/policy", {"Name": name, "Rules": rules})
    site.put("acl/role", {"Name": "web", "Policies": [{"Name": "app"}], "ServiceIdentities": [{"ServiceName": "web"}]})
    site.put(f"acl/token/{ANONYMOUS}", {"Policies": [{"Name": "dns"}]})
    site.token_with("app", "typo", Description="mistyped")
    site.put("acl/create", {"ID": "too-short-to-keep", "Name": "short", "Type": "client"})
    secrets = {
        "role": site.token_with(Roles=[{"Name": "web"}], Description="two\nlines")["SecretID"],
        "expiring": site.token_with("app", ExpirationTTL="1h", Local=True)["SecretID"],
        "legacy": site.put("acl/create", {"Type": "client", "Rules": 'key "old/" { policy = "read" }'})["ID"],
        "management": site.put("acl/create", {"Type": "management"})["ID"],
    }
    for name, value in KEYS.items():
        site.put(f"kv/{quote(name)}?flags={2**64 - 1}", content=value)
    for start in range(0, 256, 64):  # more than one batch
        site.put("txn", [{"KV": {"Verb": "set", "Key": f"many/{number}"}} for number in range(start, start + 64)])
    session = site.put("session/create", {"Name": "patroni"})["ID"]
    site.put(f"kv/locks/leader?acquire={session}")
    check = {"Name": "up", "ServiceID": "pg", "Status": "passing", "Definition": {"TCP": "rds:5432", "Interval": "30s"}}
    node = {"Node": "rds", "ID": str(uuid.uuid4()), "Address": "192.0.2.7", "NodeMeta": {"external-node": "true"}}
    site.put("catalog/register", node | {"Service": {"ID": "pg", "Service": "db", "Port": 5432}, "Check": check})
    site.put("config", {"Kind": "service-defaults", "Name": "meshed", "Protocol": "http"})
    for query in {"Name": "nearest"}, {"Session": session}:
        site.consul.call("POST", "query", json=query | {"Service": {"Service": "db"}}).raise_for_status()
    until(lambda: all(each["AccessorID"] for each in site.consul.read("acl/tokens")), "legacy tokens' IDs")
    return secrets


@pytest.mark.both_stacks
def test_a_consuls_clients_go_on_with_their_tokens_and_a_second_import_loses_nothing(site):
    secrets, server = fill(site), site.server
    index = site.consuls_index()

    status, plan = site.run("--plan")
    assert (status, server.rows("keys")) == (2, []), plan
    status, done = site.run()
    print(done)

    assert (status, plan.replace("would be ", ""), site.consuls_index()) == (3, done, index)
    left, _, to_cure = done.partition("Will not carry over:")[2].partition("Needs a cure")
    assert [words for words in ("patroni on server", "nearest", "meshed", "operator") if words not in left] == []
    assert [words for words in ("locks/leader", "short", "needs the policy typo") if words not in to_cure] == []
    status, again = site.run("--plan")
    assert (status, again.splitlines()[-1].startswith("Nothing to change")) == (2, True), again
    assert site.run("--keys", "locks/")[0] == 3

    agent = server.agent()
    reads = ["acl/token/self", *(f"kv/{quote(name)}" for name in KEYS), "kv/many/?keys", "catalog/service/db"]
    for secret in (*secrets.values(), site.token, None):
        for path in reads[secret is None :]:
            assert essence(agent.call("GET", path, secret)) == essence(site.consul.call("GET", path, secret)), path
    assert [agent.register(name, secrets["role"]).status_code for name in ("web", "db")] == [200, 403]
    assert agent.read("kv/app/db", secrets["role"])[0]["Flags"] == 2**64 - 1

    status, said = site.run("--address", f"127.0.0.1:{agent.port}")
    assert (status, "is Trimtab's own agent" in said) == (1, True), said

    # Both sides go on.
    site.put("kv/app/db", content=b"newer")
    agent.call("PUT", "kv/app/empty/", content=b"ours")
    for side in (site.consul, agent):
        side.call("PUT", "kv/app/private", content=side.name)
    accessor = site.consul.read("acl/token/self", secrets["expiring"])["AccessorID"]
    site.consul.call("DELETE", f"acl/token/{accessor}")
    status, actions = site.actions()
    told = [actions[name] for name in ("app/db", "app/empty/", "app/private", accessor)]
    assert (status, told) == (3, ["change", "kept", "conflict", "gone"])
    assert site.actions("--keys", "app/p", "--prune", "--prefer", "consul") == (0, {"app/private": "change"})
    assert site.actions("--prune")[1][accessor] == "delete"

    assert server.call("GET", "kv/app/db", secrets["expiring"]).status_code == 403
    values = [server.call("GET", f"kv/app/{name}?raw").text for name in ("db", "empty/", "private")]
    assert values == ["newer", "ours", "server"]
    assert way_back(site, agent, "app/") == {"app/db": b"newer", "app/empty/": b"ours", "app/private": b"server"}
    seen = site.printed + server.logs() + json.dumps(server.rows("audit", page_size=1000))
    queries = [each["ID"] for each in site.consul.read("query")]
    assert [
        each for each in (*secrets.values(), *queries, site.token, VALUE, "too-short-to-keep") if each in seen
    ] == []


def way_back(site, agent, prefix):
    """As the docs have it. Returns what Consul then holds."""

    def kv(side, verb, *words, text=None):
        command = [peer_program("consul"), "kv", verb, f"-http-addr=127.0.0.1:{side.port}", *words]
        return subprocess.check_output(command, input=text, env={"CONSUL_HTTP_TOKEN": site.token})

    exported = kv(agent, "export", prefix)
    kv(site.consul, "delete", "-recurse", prefix)
    kv(site.consul, "import", "-", text=exported)
    return {each["Key"]: base64.b64decode(each["Value"]) for each in site.consul.read(f"kv/{prefix}?recurse")}


def essence(answer):
    if not answer.is_success:
        return answer.status_code
    fields = ("AccessorID", "SecretID", "Local", "Key", "Value", "Flags", "Node", "Address", "ServicePort", "NodeMeta")
    found = answer.json() if isinstance(answer.json(), list) else [answer.json()]
    return [each if isinstance(each, str) else [each.get(name) for name in fields] for each in found]


def test_it_exits_0_only_if_it_saw_everything_and_no_token_has_more_than_in_consul(site, tmp_path):
    site.put("kv/hidden/key")
    everything = "".join(f'{each}_prefix "" {{ policy = "read" }}\n' for each in ("agent", "key", "session")) + READ_ALL
    rules = {
        "reads": everything + 'acl = "read"',
        "writes": 'acl = "write"',
        "denies": 'key_prefix "hidden/" { policy = "deny" }',
    }
    for name, text in rules.items():
        site.put("acl/policy", {"Name": name, "Rules": text})

    for policies, words in (["reads"], "hides secrets"), (["global-management", "denies"], "every key"):
        status, said = site.run(token=site.token_with(*policies)["SecretID"])
        assert (status, words in said, "Nothing was imported" in said) == (1, True, True), said
    assert site.server.rows("consul/copies") == []
    assert site.actions("--plan", "--keys", "")[1] == {"hidden/key": "add"}
    assert site.run("--plan", token=site.token_with("reads", "writes")["SecretID"])[0] == 2
    status, said = site.run("--keys", "mistyped/")
    assert (status, "Consul has no key that begins so" in said) == (3, True), said
    assert site.actions("--plan", "--keys", "/hidden/")[1] == {"hidden/key": "add"}

    revoked = site.token_with("reads")["AccessorID"]
    assert site.run()[0] == 0
    theirs = site.consul
    with Consul(tmp_path / "rebuilt", agent=False) as rebuilt:
        site.consul, site.token = rebuilt.server, rebuilt.server.admin_secret
        for words in (["--prune"], ["--prune", "--keys", "hidden/"]):
            status, said = site.run(*words)
            assert (status, "lost its data" in said) == (1, True), said
    site.consul, site.token = theirs, theirs.admin_secret
    assert site.run("--plan")[0] == 0
    site.consul.call("DELETE", f"acl/token/{revoked}")
    assert [site.run(*words)[0] for words in ([], ["--prune"], ["--plan"])] == [3, 0, 0]

    (policy,) = (each["ID"] for each in site.consul.read("acl/policies") if each["Name"] == "writes")
    site.put(f"acl/policy/{policy}", {"Name": "writes", "Rules": 'key_prefx "" { policy = "deny" }'})
    narrow = site.token_with("writes")["SecretID"]
    status, said = site.run()
    assert (status, "Unchanged policies, still in force" in said) == (3, True), said
    assert site.server.call("GET", "acl/tokens", narrow).status_code == 403


@pytest.mark.parametrize(
    ("acl", "words"), [({}, "ACLs turned off"), ({"enabled": True, "default_policy": "allow"}, "policy is allow")]
)
def test_open_access_and_another_datacenters_name_are_listed_over_tls(tmp_path, server, request, acl, words):
    token, quick = str(uuid.uuid4()), {"raft_multiplier": 1}
    settings = {"datacenter": "east", "primary_datacenter": "east", "acl": acl | {"tokens": {"master": token}}}
    certificate, port = issue(tmp_path, ["consul.test"]), free_port()
    settings |= dict.fromkeys(("cert_file", "key_file"), str(certificate.chain))
    consul = ConsulNode(tmp_path, "server", token, server=True, bootstrap=True, performance=quick, **settings)
    consul.process.command += ["-hcl", f"ports {{ https = {port} }}"]
    request.addfinalizer(consul.process.kill)
    consul.start()

    plan = partial(Site(consul, server).run, "--plan", "--address", f"https://127.0.0.1:{port}")

    status, said = plan(CONSUL_CACERT=str(certificate.ca), CONSUL_TLS_SERVER_NAME="consul.test")

    assert (status, words in said, "Set TRIMTAB_DATACENTER=east." in said) == (2, True, True), said
    assert "not trusted" in plan(CONSUL_TLS_SERVER_NAME="consul.test")[1]
