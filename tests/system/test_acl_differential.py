"""The same ACL calls go to Consul and to Trimtab. Each allowance here is a difference that docs/consul.md lists."""

import base64
import json
import random
import re
import uuid

import pytest

from tests.support.consul import Consul
from tests.support.fleet import unique
from tests.support.waiting import until
from trimtab_agent.shared.acl import Rights, parse_policy
from trimtab_agent.shared.tree import BadInput

pytestmark = pytest.mark.xdist_group("acl differential")
UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
HEADERS = ("Content-Type", "X-Consul-Index", "X-Consul-KnownLeader", "X-Consul-LastContact")
EVERY_KIND = """
acl = "read" keyring = "write" operator = "read"
key_prefix "" { policy = "list" } key "a/B" { policy = "deny" } session_prefix "" { policy = "write" }
service "web" { policy = "write" intentions = "read" } event "e" { policy = "read" } query_prefix "" { policy = "read" }
"""


@pytest.fixture(scope="module")
def consul(tmp_path_factory):
    with Consul(tmp_path_factory.mktemp("consul"), agent=False) as cluster:
        yield cluster.server


class Story:
    """Plays the calls against one system, and keeps what it saw with that system's own values made alike."""

    def __init__(self, system, run):
        self._system, self._run = system, run
        self._aliases, self._stamps, self.seen = {}, {}, []

    def call(self, method, path, body=None, token=None):
        reply = self._system.call(method, f"acl/{path}", token or self._system.admin_secret, json=body)
        said = f"{method} {path} {body}"
        if not reply.is_success:  # Consul answers many a caller's mistake with 500, and a missing object with 403
            is_missing = reply.status_code == 404 or "ACL not found" in reply.text
            self.seen.append((self._alike(said), "missing" if is_missing else reply.status_code == 403 or "refused"))
            return None
        answer = reply.json()
        shown = answer
        if isinstance(answer, list):  # the server is shared, and lists have no set order
            shown = sorted(
                (each for each in answer if self._run in each["Description"]), key=lambda x: x["Description"]
            )
            shown = [{key: each[key] for key in each.keys() - {"Rules", "SecretID"}} for each in shown]
        headers = [name for name in HEADERS if name in reply.headers]
        self.seen.append((self._alike(said), headers, self._alike(json.dumps(self._plain(shown), sort_keys=True))))
        if method == "GET" and isinstance(answer, dict):
            assert int(reply.headers["X-Consul-Index"]) >= answer["ModifyIndex"]
        return answer

    def _plain(self, value):
        if not isinstance(value, dict):
            return [self._plain(each) for each in value] if isinstance(value, list) else value
        assert len(base64.b64decode(value["Hash"])) == 32
        key = value.get("ID") or value["AccessorID"]
        stamps = {name: value[name] for name in ("Hash", "CreateIndex", "ModifyIndex", "CreateTime") if name in value}
        before, self._stamps[key] = self._stamps.get(key, stamps), stamps
        moved = {name: stamp != before[name] for name, stamp in stamps.items()}
        return {name: each for name, each in value.items() if each not in ([], None)} | moved

    def _alike(self, text):
        return re.sub(
            f"{UUID}|ttk_[\\w-]+", lambda found: self._aliases.setdefault(found[0], f"#{len(self._aliases)}"), text
        )


def play(system, run, accessor, secret):
    story = Story(system, run)
    call = story.call

    def described(name, **fields):
        return {"Name": f"{name}-{run}", "Description": f"{name} {run}", **fields}

    def update(kind, read, **changes):
        key = read.get("ID") or read["AccessorID"]
        kept = {name: read[name] for name in read.keys() - {"Hash", "CreateIndex", "ModifyIndex", "CreateTime"}}
        call("PUT", f"{kind}/{key}", {name: kept[name] for name in sorted(kept) if kept[name] != []} | changes)
        return call("GET", f"{kind}/{key}")

    wide = call("PUT", "policy", described("wide", Rules=EVERY_KIND))
    far = call(
        "PUT", "policy", described("far", Rules='{"key": {"a": {"policy": "write"}}}', Datacenters=["dc2", "dc1"])
    )
    call("PUT", "policy", described("far"))
    call("PUT", "policy", described("bad", Rules='node "a" { policy = "list" }'))
    call("PUT", f"policy/{far['ID']}", described("far", ID=wide["ID"]))
    far = update("policy", update("policy", far), Rules="", Datacenters=None)
    call("GET", "policies")

    links = [{"Name": wide["Name"]}, {"ID": far["ID"]}, {"ID": wide["ID"]}]
    identities = [{"ServiceName": "db", "Datacenters": ["dc1", "dc2"]}, {"ServiceName": "web"}]
    role = call("PUT", "role", described("role", Policies=links, ServiceIdentities=identities))
    bare = call("PUT", "role", described("bare", Description=f"bare {run}\n\t{'long ' * 99}\n"))
    for bad in (described("role"), described("a b"), described("x", Policies=[{"Name": "none"}]), {}):
        call("PUT", "role", bad)
    call("GET", f"role/name/{role['Name'].upper()}")
    role = update("role", update("role", role), Policies=[{"ID": far["ID"]}])
    call("GET", "roles")
    call("GET", f"roles?policy={far['ID']}")

    roles = [{"Name": role["Name"]}, {"ID": bare["ID"]}]
    fixed = {"AccessorID": accessor, "SecretID": secret, "Description": f"fixed {run}", "Roles": roles}
    token = call("PUT", "token", fixed | {"Policies": links, "ServiceIdentities": identities})
    local = call("PUT", "token", {"Description": f"local {run}", "Local": True})
    for bad in (
        fixed,
        {"AccessorID": "x"},
        {"Roles": [{"Name": "none"}]},
        {"ServiceIdentities": [{"ServiceName": "A"}]},
    ):
        call("PUT", "token", bad)
    call("PUT", f"token/{accessor}", {"SecretID": local["SecretID"]})
    token = update("token", update("token", token), Description=f"renamed {run}")
    call("PUT", f"token/{accessor}/clone", {"Description": f"clone {run}"})
    for query in ("", f"?policy={far['ID']}", f"?role={bare['ID']}"):
        call("GET", f"tokens{query}")

    for caller in (secret, local["SecretID"]):  # with acl:read, and with nothing
        for path in ("token/self", f"token/{local['AccessorID']}", f"role/{role['ID']}", f"policy/{far['ID']}"):
            call("GET", path, token=caller)
        call("PUT", "role", described("other"), token=caller)
        call("DELETE", f"policy/{far['ID']}", token=caller)
    call("PUT", "bootstrap")

    for path in (f"role/{bare['ID']}", f"policy/{far['ID']}", f"token/{local['AccessorID']}"):
        call("DELETE", path)
        call("GET", path)
    call("GET", f"role/name/{bare['Name']}")
    call("GET", "token/self", token=local["SecretID"])
    left = system.read(f"acl/token/{accessor}")
    return [
        *story.seen,
        [link["Name"] for link in left["Policies"] + left["Roles"]],
        sorted(system.read("acl/replication")),
    ]


def test_acl_calls_have_the_same_outcomes_bodies_and_headers(consul, server):
    given = unique("run"), str(uuid.uuid4()), str(uuid.uuid4())

    theirs, ours = play(consul, *given), play(server.agent(), *given)

    assert [(one, other) for one, other in zip(theirs, ours, strict=True) if one != other] == []
    assert sum(len(each) == 3 for each in ours) > 30


def is_valid(text):
    try:
        parse_policy(text)
    except BadInput:
        return False
    return True


def test_the_same_policies_load(consul):
    texts = [
        *(EVERY_KIND, "", "# nothing", "{}", 'operator = ""', 'acl = ""', 'keyring = "all"', 'acl = "list"'),
        *(f'{kind} "a" {{ policy = "list" }}' for kind in ("key", "key_prefix", "session", "event", "query", "agent")),
        *(f'{kind} "a" {{}}' for kind in ("key", "session_prefix", "event", "query_prefix")),
        *(f'service "a" {{ policy = "read" intentions = "{level}" }}' for level in ("", "deny", "list", "maybe")),
        'service "a" { intentions = "read" }',
        'service "a" { policy = "read" intention = "read" }',
        'key "a" { policy = read }',
        'agent_agent "a" { policy = "write" } note = 1 node "n" { policy = "read" intentions = "read" }',
        'node "n" { polcy = "read" }',
        'namespace "default" { key "a" { policy = "maybe" } }',
        'key_prefix = { "a/" = { policy = "read" }, "b/" = { policy = "write" } }',
        'key "a" { policy = "read" sentinel { code = "main = true" } }',
        'namespace_prefix "" { acl = "write" key_prefix "" { policy = "write" } }',
        'partition "a" { mesh = "read" namespace "b" { policy = "write" } } mesh = "read" peering = "read"',
        '{"key_prefix": {"a/": {"policy": "list"}}, "session": {"n": {"policy": "write"}}, "operator": "read"}',
        '{"key_prefix": [{"a/": [{"policy": "read"}]}], "namespace": {"b": {"key": {"c": {"policy": "read"}}}}}',
    ]

    loaded = [consul.call("PUT", "acl/policy", json={"Name": unique("p"), "Rules": text}).is_success for text in texts]

    assert [text for text, is_loaded in zip(texts, loaded, strict=True) if is_valid(text) != is_loaded] == []


def test_rules_on_keys_and_sessions_give_the_same_rights(consul):
    chance, allowed = random.Random(1), set()
    keys = ("", "a", "a/", "A/", "a/b", "a/b/", "a/b/c", "b")
    questions = [("key", access, key) for key in keys for access in ("read", "write", "write-prefix")]
    questions += [("session", access, node) for node in ("a", "ab", "b") for access in ("read", "write")]
    for _ in range(25):
        rules = [
            ("key", chance.choice(keys), chance.choice(["read", "list", "write", "write", "deny"])) for _ in range(5)
        ]
        rules += [("session", chance.choice(["", "a"]), chance.choice(["read", "write", "deny"])) for _ in range(2)]
        lines = [
            f'{kind}{chance.choice(["", "_prefix"])} "{name}" {{ policy = "{level}" }}' for kind, name, level in rules
        ]
        text = "\n".join([*lines, 'namespace_prefix "" { key_prefix "" { policy = "write" } }'])
        policy = consul.call("PUT", "acl/policy", json={"Name": unique("p"), "Rules": text}).json()
        secret = consul.call("PUT", "acl/token", json={"Policies": [{"ID": policy["ID"]}]}).json()["SecretID"]
        asked = [{"Resource": resource, "Access": access, "Segment": name} for resource, access, name in questions]
        theirs = [each["Allow"] for each in consul.call("POST", "internal/acl/authorize", secret, json=asked).json()]

        rights = Rights(parse_policy(text))
        judges = {"read": rights.may_read, "write": rights.may_write, "write-prefix": rights.may_write_all}
        assert [judges[access](resource, name) for resource, access, name in questions] == theirs, text
        allowed |= {question[:2] for question, is_allowed in zip(questions, theirs, strict=True) if is_allowed}
    assert len(allowed) == 5


def test_an_edit_behind_an_acl_role_reaches_the_agent_and_the_services_verdict(server, agent, name):
    rules = f'service "{name}" {{ policy = "write" }}'
    server.api("POST", "policies/", {"name": name, "rules": ""})
    server.api("POST", "acl-roles/", {"name": name, "policies": [name]})
    secret = server.api("POST", "tokens/", {"acl_roles": [name]})["secret"]
    assert agent.call("PUT", "agent/service/register", secret, json={"Name": name}).status_code == 403

    server.api("PATCH", f"policies/{name}/", {"rules": rules})
    agent.add(name, secret)
    until(lambda: name in agent.call("GET", "agent/services", secret).json(), "the agent to have the new right")
    server.api("PATCH", f"acl-roles/{name}/", {"policies": []})

    until(lambda: not agent.call("GET", "agent/services", secret).json(), "the agent to lose it")
    server.finding("service.unauthorized", subject=name)
