"""Consul's wire behaviour, case by case. Where Consul 1.7.3 answers 500 to a caller's mistake, these want a 4xx."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fleet import unique
from tests.support.network import Target
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("consul-wire")  # so that they share one agent


def expect(reply, status, says=""):
    assert (reply.status_code, says in reply.text) == (status, True), reply.text
    return reply


def ttl(state="passing"):
    return {"TTL": "10m", "Status": state}


def rule(kind, name, level):
    return f'{kind} "{name}" {{ policy = "{level}" }}\n'


class Api:
    def __init__(self, agent):
        self._agent, self.node = agent, agent.name

    def call(self, method, path, body=None, token=..., headers=None):
        secret = self._agent.admin_secret if token is ... else token
        headers = {**(headers or {}), **({"X-Consul-Token": secret} if secret else {})}
        return self._agent.http.request(method, f"/v1/{path}", json=body, headers=headers)

    def get(self, path, **options):
        return expect(self.call("GET", path, **options), 200).json()

    def put(self, path, body=None, **options):
        return expect(self.call("PUT", path, body, **options), 200)

    def offer(self, body, **options):
        return self.call("PUT", "agent/service/register", body, **options)

    def add(self, name, token=..., **fields):
        expect(self.offer({"Name": name, **fields}, token=token), 200)
        assert fields.get("ID", name) in self.ids(name)

    def refused(self, name, token, says="Permission denied"):
        expect(self.offer({"Name": name}, token=token), 403, says)
        assert name not in self.get("agent/services")

    def ids(self, name, query=""):
        return self._agent.listed(name, query)

    def states(self, name):
        return self._agent.check_states(name)

    def index(self, path):
        return int(expect(self.call("GET", path), 200).headers["X-Consul-Index"])

    def policy(self, rules):
        return self.put("acl/policy", {"Name": unique("policy"), "Rules": rules}).json()

    def mint(self, **fields):
        return self.put("acl/token", fields).json()

    def secret(self, *rule_sets):
        return self.mint(Policies=[{"ID": self.policy(rules)["ID"]} for rules in rule_sets])["SecretID"]


@pytest.fixture(scope="module")
def api(shared_server):
    agent = shared_server.agent().once_sure()
    yield Api(agent)
    shared_server.stop_agents()
    shared_server.api("POST", f"hosts/{agent.name}/retire/")


def test_self_names_a_listed_datacenter(api):
    assert api.get("agent/self")["Config"]["Datacenter"] in api.get("catalog/datacenters")


def test_leader_is_a_json_string(api):
    leader = api.get("status/leader", token=None)
    assert isinstance(leader, str)
    assert ":" in leader


def test_register_minimal_defaults(api, name):
    assert expect(api.offer({"Name": name}), 200).text == ""
    got = api.get("agent/services")[name]
    assert [got[k] for k in ("ID", "Service", "Address", "Tags", "Weights")] == [
        name,
        name,
        "",
        [],
        {"Passing": 1, "Warning": 1},
    ]


def test_register_round_trips_fields(api, name):
    sent = {
        "ID": name + "-1",
        "Tags": ["b", "a"],
        "Address": "127.0.0.9",
        "Port": 8080,
        "Meta": {"Team": "x"},
        "Weights": {"Passing": 5, "Warning": 2},
    }
    api.add(name, **sent)
    for got in (api.get(f"agent/service/{name}-1"), api.get("health/service/" + name)[0]["Service"]):
        assert {k: got[k] for k in sent} == sent


def test_register_ignores_content_type(api, name):
    expect(api.offer({"Name": name}, headers={"Content-Type": "application/x-www-form-urlencoded"}), 200)


def test_register_same_id_replaces(api, name):
    api.add(name, Port=1, Tags=["old"])
    api.add(name, Port=2)
    until(lambda: [(e["ServicePort"], e["ServiceTags"]) for e in api.get("catalog/service/" + name)] == [(2, [])])


def test_deregister_removes_service_and_checks(api, name):
    api.add(name, Check=ttl())
    api.put("agent/service/deregister/" + name)
    expect(api.call("GET", "agent/service/" + name), 404)
    assert "service:" + name not in api.get("agent/checks")
    until(lambda: (api.ids(name), api.states(name)) == ([], []))


def test_unknown_ids_are_errors(api, name):
    expect(api.call("PUT", "agent/service/deregister/" + name), 404, says="Unknown service")
    expect(api.call("PUT", "agent/check/pass/" + name), 404)
    expect(api.call("PUT", "agent/check/register", {"Name": name, "ServiceID": name, "TTL": "1m"}), 404)


def test_bad_service_fields_are_400(api, name):
    for fields in ({"Port": "80"}, {"Address": "0.0.0.0"}, {"Weights": {"Passing": 0, "Warning": 1}}):
        expect(api.offer({"Name": name, **fields}), 400)


def test_meta_limits(api, name):
    for meta in ({"a b": "x"}, {"consul-x": "x"}, {"k": "v" * 513}, {"k" * 129: "v"}, {f"k{i}": "" for i in range(65)}):
        expect(api.offer({"Name": name, "Meta": meta}), 400)
    api.add(name, Meta={"k" * 128: "v" * 512, **{f"k{i}": "" for i in range(63)}})


def test_wrong_method_is_405(api, name):
    assert "PUT" in expect(api.call("POST", "agent/service/register", {"Name": name}), 405).headers["Allow"]


def test_bad_query_values_are_400(api, name):
    for query in ("index=x", "index=1&wait=x", "stale&consistent", "passing=maybe"):
        expect(api.call("GET", f"health/service/{name}?{query}"), 400)


def test_several_checks_are_numbered(api, name):
    api.add(name, Checks=[ttl(), ttl()])
    assert sorted(k for k in api.get("agent/checks") if k.startswith(f"service:{name}:")) == [
        f"service:{name}:1",
        f"service:{name}:2",
    ]


def test_duration_forms(api, name):
    for i, form in enumerate(("1h30m", "1.5h", "90000ms", 60000000000)):
        api.add(name, ID=f"{name}-{i}", Check={"TTL": form, "Status": "passing"})
    until(lambda: api.states(name) == ["passing"] * 4)


def test_ttl_update_by_body(api, name):
    api.add(name, Check=ttl())
    api.put("agent/check/update/service:" + name, {"Status": "warning", "Output": "slow"})
    until(lambda: [(c["Status"], c["Output"]) for c in api.get("health/checks/" + name)] == [("warning", "slow")])
    expect(api.call("PUT", "agent/check/update/service:" + name, {"Status": "fine"}), 400)


def test_ttl_expires(api, name):
    api.add(name, Check={"TTL": "1s", "Status": "passing"})
    until(lambda: api.states(name) == ["critical"])


def test_script_check_is_refused_by_default(api, name):
    assert api.offer({"Name": name, "Check": {"Args": ["true"], "Interval": "10s"}}).status_code == 400
    assert name not in api.get("agent/services")


def test_service_maintenance(api, name):
    api.add(name)
    expect(api.call("PUT", "agent/service/maintenance/" + name), 400)
    api.put(f"agent/service/maintenance/{name}?enable=true&reason=patching")
    got = api.get("agent/checks")["_service_maintenance:" + name]
    assert (got["Status"], got["Notes"]) == ("critical", "patching")
    until(lambda: api.ids(name, "?passing") == [])
    api.put(f"agent/service/maintenance/{name}?enable=false")
    until(lambda: api.ids(name, "?passing") == [name])


def test_node_maintenance(api, name):
    api.add(name)
    api.put("agent/maintenance?enable=true")
    assert api.get("agent/checks")["_node_maintenance"]["Status"] == "critical"
    until(lambda: api.ids(name, "?passing") == [])
    api.put("agent/maintenance?enable=false")
    until(lambda: api.ids(name, "?passing") == [name])


def test_catalog_service_is_flat(api, name):
    api.add(name, Port=7, Meta={"k": "v"})
    (got,) = api.get("catalog/service/" + name)
    assert [got[k] for k in ("Node", "ServiceID", "ServiceName", "ServicePort", "ServiceAddress", "ServiceMeta")] == [
        api.node,
        name,
        name,
        7,
        "",
        {"k": "v"},
    ]
    assert got["Address"]
    assert got["Datacenter"]
    assert got["ModifyIndex"] >= got["CreateIndex"] > 0


def test_catalog_node_maps_services_by_id(api, name):
    api.add(name, ID=name + "-1")
    got = api.get("catalog/node/" + api.node)
    assert (got["Node"]["Node"], got["Services"][name + "-1"]["Service"]) == (api.node, name)


def test_health_entry_carries_node_and_service_checks(api, name):
    api.add(name, Check=ttl())
    until(
        lambda: (
            sorted(
                c["CheckID"]
                for c in api.get("health/service/" + name)[0]["Checks"]
                if c["CheckID"] in ("serfHealth", "service:" + name)
            )
            == ["serfHealth", "service:" + name]
        )
    )
    assert api.get("health/service/" + name)[0]["Node"]["Node"] == api.node


def test_health_by_state_and_by_node(api, name):
    api.add(name, Check=ttl("warning"))
    paths = ("health/state/warning", "health/state/any", "health/node/" + api.node, "health/state/critical")
    until(lambda: [any(c["ServiceID"] == name for c in api.get(p)) for p in paths] == [True, True, True, False])


def test_reads_carry_query_headers(api, name):
    dc = api.get("agent/self")["Config"]["Datacenter"]
    for path in (
        "catalog/services",
        "catalog/nodes?consistent",
        f"catalog/service/{name}?dc={dc}",
        f"health/service/{name}?stale=",
        "health/state/any",
    ):
        reply = expect(api.call("GET", path), 200)
        assert int(reply.headers["X-Consul-Index"]) >= 1
        assert reply.headers["X-Consul-LastContact"].isdigit()
        assert reply.headers["X-Consul-KnownLeader"] == "true"
        assert reply.headers["Content-Type"].startswith("application/json")


def test_anonymous_register_is_403_and_leaves_nothing(api, name):
    api.refused(name, None)
    expect(api.call("GET", "agent/self", token=None), 403)


def test_unknown_token_is_403(api, name):
    api.refused(name, str(uuid.uuid4()), says="ACL not found")
    expect(api.call("GET", "catalog/services", token=str(uuid.uuid4())), 403, says="ACL not found")


def test_bad_policy_is_an_error(api, name):
    for rules in ('service "x" {', rule("service", "x", "maybe")):
        expect(api.call("PUT", "acl/policy", {"Name": name, "Rules": rules}), 400)


def test_rules_as_json_and_service_identity(api, name):
    api.add(name, api.secret(json.dumps({"service": {name: {"policy": "write"}}})))
    key = api.mint(ServiceIdentities=[{"ServiceName": name + "-i"}])["SecretID"]
    api.add(name + "-i", key)
    api.refused(name + "-j", key)


def test_longest_prefix_wins(api, name):
    key = api.secret(
        rule("service_prefix", "", "write")
        + rule("service_prefix", name, "deny")
        + rule("service_prefix", name + "-ok", "write")
    )
    api.add(name + "-ok1", key)
    api.refused(name + "-no", key)


def test_across_policies_deny_beats_write_beats_read(api, name):
    api.refused(name, api.secret(rule("service", name, "write"), rule("service", name, "deny")))
    api.add(name, api.secret(rule("service", name, "write"), rule("service", name, "read")))


def test_node_check_needs_node_write(api, name):
    body = {"Name": name, **ttl()}
    expect(api.call("PUT", "agent/check/register", body, token=api.secret(rule("service_prefix", "", "write"))), 403)
    api.put("agent/check/register", body, token=api.secret(rule("node", api.node, "write")))


def test_lists_are_filtered_not_refused(api, name):
    api.add(name + "-a")
    api.add(name + "-b")
    key = api.secret(rule("service", name + "-a", "read"))
    for path in ("agent/services", "catalog/services"):
        assert list(api.get(path, token=key)) == [name + "-a"]
        assert api.get(path, token=None) == {}


def test_deleted_token_is_refused(api, name):
    token = api.mint(Policies=[{"ID": api.policy(rule("service", name, "write"))["ID"]}])
    expect(api.call("DELETE", "acl/token/" + token["AccessorID"]), 200)
    api.refused(name, token["SecretID"], says="ACL not found")
    expect(api.call("GET", "acl/token/" + token["AccessorID"]), 404)


def test_http_and_tcp_checks_run(api, name):
    with Target() as fine, Target() as busy, Target() as broken:
        busy.status, broken.status = 429, 500
        checks = [
            {"HTTP": fine.url},
            {"HTTP": busy.url},
            {"HTTP": broken.url, "Status": "passing"},
            {"TCP": fine.address},
        ]
        api.add(name, Checks=[{**check, "Interval": "1h"} for check in checks])
        until(lambda: api.states(name) == ["passing", "warning", "critical", "passing"])


def test_passing_drops_warning_and_critical(api, name):
    for state in ("passing", "warning", "critical"):
        api.add(name, ID=f"{name}-{state}", Check=ttl(state))
    for query in ("?passing", "?passing=1", "?passing=true"):
        assert api.ids(name, query) == [f"{name}-passing"]
    assert len(api.ids(name, "?passing=false")) == 3


def test_a_blocking_read_wakes_on_the_first_instance_and_on_a_checks_change(api, name):
    path = f"health/checks/{name}"
    changes = {
        "passing": lambda: api.add(name, Check=ttl()),
        "critical": lambda: api.put(f"agent/check/fail/service:{name}"),
    }
    with ThreadPoolExecutor() as pool:
        for state, change in changes.items():
            before = api.index(path)
            parked = pool.submit(api.call, "GET", f"{path}?index={before}")
            change()
            assert [check["Status"] for check in parked.result().json()] == [state]
            assert int(parked.result().headers["X-Consul-Index"]) > before


def test_an_old_or_zero_index_returns_at_once(api, name):
    api.add(name)
    for index in (0, 1):
        assert api.ids(name, f"?index={index}&wait=10m") == [name]


def test_neither_an_unchanged_heartbeat_nor_another_services_change_wakes_a_watcher(api, shared_server, name):
    api.add(name, Check=ttl())
    path = f"health/service/{name}"
    before = api.index(path)

    api.put(f"agent/check/pass/service:{name}")
    api.add(f"{name}-other", Check=ttl())
    api.put(f"agent/check/fail/service:{name}-other")
    api.put(f"agent/service/deregister/{name}-other")

    for source in (api, shared_server):
        reply = source.call("GET", f"{path}?index={before}&wait=200ms")
        assert (int(reply.headers["X-Consul-Index"]), reply.elapsed.total_seconds() >= 0.2) == (before, True)


def test_a_caller_reads_its_own_writes_on_the_agent_and_on_the_server(api, shared_server, name):
    writes = [
        ("agent/service/register", {"Name": name, "Check": ttl()}, ["passing"]),
        (f"agent/check/fail/service:{name}", None, ["critical"]),
        (f"agent/check/update/service:{name}", {"Status": "warning"}, ["warning"]),
        (f"agent/service/maintenance/{name}?enable=true", None, ["critical", "warning"]),
        (f"agent/check/deregister/service:{name}", None, ["critical"]),
        (f"agent/service/deregister/{name}", None, []),
    ]
    assert api.states(name) == []
    for path, body, states in writes:
        api.put(path, body)
        assert api.states(name) == shared_server.check_states(name) == states


def test_a_token_revoked_elsewhere_ends_its_blocking_read(api, shared_server, name):
    token, path = shared_server.token(name), f"health/service/{name}"
    assert api.get(path, token=token.secret) == []

    with ThreadPoolExecutor() as pool:
        parked = pool.submit(api.call, "GET", f"{path}?index={api.index(path)}", token=token.secret)
        shared_server.delete(token)
        expect(parked.result(), 403, "ACL not found")


def test_a_hosts_environment_is_node_meta(api, shared_server, name):
    api.add(name, Tags=["a"])
    environment = shared_server.api("GET", f"hosts/{api.node}/")["environment"]

    assert api.ids(name, f"?node-meta=environment:{environment}") == [name]
    assert api.get(f"catalog/services?node-meta=environment:{environment}")[name] == ["a"]
    assert api.get("catalog/services?node-meta=environment:other") == {}
    assert api.get(f'catalog/services?filter=ServiceName == "{name}"') == {name: ["a"]}


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("health/connect/web", 501, "The service mesh is not supported"),
        ("acl/auth-methods", 501, '"/v1/acl/auth-methods" is not supported'),
        ("catalog/nodes?dc=dc2", 400, 'dc "dc2" is not supported'),
        ("catalog/nodes?peer=other", 400, '"peer" is not supported'),
        ("catalog/service/web?passing", 400, '"passing" is not supported'),
        ("agent/members?wan=maybe", 400, "wan must be true or false"),
        ("status/peers?ns=team", 400, '"ns" is not supported'),
        ("acl/tokens?index=7", 400, '"index" is not supported'),
        ("acl/policies?filter=x", 400, '"filter" is not supported'),
    ],
)
def test_what_is_left_out_says_so_on_the_agent_and_on_the_server(api, shared_server, path, status, says):
    for source in (api, shared_server):
        expect(source.call("GET", path), status, says)
