"""One look at a stand-in Consul agent: what it finds, and each false alarm that it avoids."""

import asyncio
import base64
import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.support.stand_in_consul import TOKEN, StandInCluster, check, service
from trimtab_agent import cli, consul_push
from trimtab_agent.cli import check_consul
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Trouble
from trimtab_agent.watch.consul import client
from trimtab_agent.watch.consul.advice import advise
from trimtab_agent.watch.consul.client import Consul, open_session
from trimtab_agent.watch.consul.endpoint import BadSetting, Endpoint, from_environment
from trimtab_agent.watch.consul.reader import Patience, look_at

QUICK = Patience(readings=3, pause=0, limit=30)
HOSTILE = "a b'; echo $(id) `id` \x1b[2J\n\u202e<b>"


@pytest.fixture
def cluster():
    with StandInCluster() as cluster:
        yield cluster


@pytest.fixture
def node(cluster):
    return cluster.nodes[0]


def look(node, **options):
    async def once():
        endpoint = Endpoint(node.url, TOKEN)
        async with open_session(endpoint) as http:
            consul = Consul(http, endpoint)
            return await look_at(consul, consul, QUICK, **options)

    return asyncio.run(once())


def found(node):
    seen = look(node)
    assert seen.coverage == looks.OBSERVED, seen.why
    return [(each.kind, each.service_id or each.check_id) for each in seen.troubles]


def could_not_tell(node, **options):
    seen = look(node, **options)
    assert (seen.coverage != looks.OBSERVED, seen.troubles) == (True, ())
    return seen.why


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(check_consul, "THE_ONLY_LOOK", QUICK)
        monkeypatch.setattr(check_consul.os, "environ", {"CONSUL_HTTP_TOKEN": TOKEN})
        monkeypatch.setattr(sys, "argv", ["trimtab-agent", "check-consul", *arguments])
        return cli.main(), capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "change", [{"Port": 81}, {"Address": "127.0.0.2"}, {"Tags": ["v2"]}, {"Meta": {"a": "b"}}, {"Service": "other"}]
)
def test_a_definition_that_differs_is_stale(node, change):
    node.held, node.listed = [service("web", **change)], [service("web")]
    assert found(node) == [(looks.STALE, "web")]


def ports(http, admin=9090):
    return [{"Name": "http", "Port": http, "Default": True}, {"Name": "admin", "Port": admin}]


@pytest.mark.parametrize(
    ("field", "held", "listed"),
    [
        ("Ports", ports(8081), ports(8080)),
        ("Ports", ports(8080, 9091), ports(8080)),
        ("Ports", [{**each, "Default": each["Name"] == "admin"} for each in ports(8080)], ports(8080)),
        ("SocketPath", "/run/a", "/run/b"),
        ("Kind", "mesh-gateway", ""),
        ("Weights", {"Passing": 10, "Warning": 1}, None),
        ("TaggedAddresses", {"wan": {"Address": "192.0.2.1", "Port": 80}}, None),
        ("Locality", {"Region": "a", "Zone": "1"}, {"Region": "a", "Zone": "2"}),
        ("Connect", {"Native": True}, {}),
        ("Proxy", {"DestinationServiceName": "a"}, {"DestinationServiceName": "b"}),
        ("Proxy", {"LocalServicePort": 81}, {"LocalServicePort": 80}),
        ("Proxy", {"Upstreams": [{"DestinationName": "db", "LocalBindPort": 5432}]}, {}),
    ],
)
def test_whatever_decides_where_traffic_goes_is_compared(node, field, held, listed):
    node.held, node.listed = ([service("web", Port=0, **{field: value})] for value in (held, listed))
    assert found(node) == [(looks.STALE, "web")]


def test_what_only_the_servers_fill_in_is_not_stale(node):
    virtual = {"consul-virtual": {"Address": "240.0.0.1", "Port": 80}}
    node.held = [service("web", Port=0, Ports=ports(8080), Weights={"Passing": 1, "Warning": 1})]
    node.listed = [service("web", Port=8080, Ports=ports(8080)[::-1], TaggedAddresses=virtual, Proxy={}, Connect={})]
    assert found(node) == []


def test_every_namespace_is_compared_and_the_cure_names_it(command, cluster, node):
    cluster.namespaces = ["default", "team-a"]
    node.held = [service("web"), service("web", Namespace="team-a")]
    node.listed = [service("web"), service("db", Namespace="team-a")]

    status, text = command("--address", node.url, "--json")

    orphan, zombie = json.loads(text)["findings"]
    assert (status, orphan["subject"], zombie["subject"]) == (2, "team-a/db", "team-a/web")
    assert '"Namespace":"team-a"' in orphan["command"]
    assert "-namespace=team-a -id=web" in zombie["removal"]


@pytest.mark.parametrize(
    ("namespaces", "why"),
    [([], "does not list them"), (["default"], "holds more services"), ([f"a{n}" for n in range(40)], "more than 32")],
)
def test_a_namespace_that_was_not_read_is_not_clean_and_ends_nothing(cluster, node, namespaces, why):
    cluster.namespaces, node.held = namespaces, [service("web", Namespace="team-a")]
    zombie = Trouble(looks.ZOMBIE, "web", "web", namespace="team-a")
    assert why in could_not_tell(node)
    assert not look(node, ask_about=zombie.names).would_show(zombie)


@pytest.mark.parametrize("version", ["1.22.0", ""])
def test_a_zombie_in_a_partition_is_found(command, cluster, node, version):
    cluster.version, cluster.partition, node.held = version, "shop", [service("web")]
    status, text = command("--address", node.url, "--json")
    (zombie,) = json.loads(text)["findings"]
    assert (status, "-partition=shop" in zombie["command"]) == (2, True)


def test_what_a_deny_rule_hides_on_the_agent_is_not_clean(command, cluster, node):
    cluster.may_read, node.held = lambda _, name: name != "vault", [service("vault")]
    status, text = command("--address", node.url)
    assert (status, "deny rule" in text) == (3, True)


def test_a_service_that_leaves_during_a_look_is_not_taken_for_a_hidden_one(node):
    node.held = node.listed = [service("web")]
    node.interfere = lambda path: path == "agent/services" and node.held.clear()
    assert found(node) == []


def test_an_agent_that_the_catalog_has_as_failed_is_not_clean(node):
    node.listed_checks[0]["Status"] = "critical"
    assert "gossip port" in could_not_tell(node)


@pytest.mark.parametrize(
    ("version", "blames_agents_token"), [("1.7.3", False), ("1.14.9", False), ("1.15.0+ent", True)]
)
def test_the_cause_of_what_only_the_catalog_has_fits_the_version(command, cluster, node, version, blames_agents_token):
    cluster.version, node.held, node.listed = version, [service("db")], [service("web"), service("db")]
    node.listed_checks += [check("db"), {"CheckID": "disk", "Status": "passing"}]
    causes = [each["cause"] for each in json.loads(command("--address", node.url, "--json")[1])["findings"]]
    blamed = [("agent's own token" in cause, "after its token was deleted" in cause) for cause in causes]
    assert blamed == [(blames_agents_token, not blames_agents_token)] * 3


def test_a_check_that_differs_or_is_missing_is_stale(node):
    node.held = node.listed = [service("web"), service("db")]
    node.held_checks = [check("web", "critical"), check("db"), {"CheckID": "disk", "Status": "warning"}]
    node.listed_checks += [check("web"), {"CheckID": "disk", "Status": "passing"}]
    assert found(node) == [(looks.STALE, "db"), (looks.STALE, "web"), (looks.STALE, "disk")]


def test_what_only_the_catalog_has_by_design_is_no_orphan(node):
    node.listed = [service("consul")]
    assert found(node) == []


def test_a_sidecar_is_compared_like_any_service(node):
    node.held, node.listed = [service("web"), service("web-sidecar-proxy")], [service("web")]
    assert found(node) == [(looks.ZOMBIE, "web-sidecar-proxy")]


def test_overridden_tags_and_lagging_output_are_not_stale(node):
    node.held, node.held_checks = [service("web", EnableTagOverride=True)], [check("web", Output="now")]
    node.listed, node.listed_checks = [service("web", Tags=["primary"])], [check("web", Output="earlier")]
    assert found(node) == []


@pytest.mark.parametrize("readings_before_sync", [1, 2])
def test_a_sync_in_flight_is_no_zombie(node, readings_before_sync):
    node.held, reads = [service("web")], itertools.count()

    def sync_late(path):
        if path.startswith("catalog/node/") and next(reads) == readings_before_sync:
            node.listed = node.held

    node.interfere = sync_late
    assert found(node) == []


def test_a_catalog_that_trails_but_moves_is_not_stale(node):
    ports = itertools.count(1)

    def move_on(_):
        port = next(ports)
        node.held, node.listed = [service("web", Port=port + 100)], [service("web", Port=port)]

    node.interfere = move_on
    assert found(node) == []


def test_maintenance_is_no_failing_check(node):
    node.held = node.listed = [service("web"), service("db")]
    resting = check("db", "critical", CheckID="_service_maintenance:db")
    node.held_checks = node.listed_checks = [check("web", "critical"), check("db", "critical"), resting]
    assert found(node) == [(looks.FAILING, "web")]
    node.held_checks.append({"CheckID": "_node_maintenance", "Status": "critical"})
    assert found(node) == []


@pytest.mark.parametrize("output", ["HTTP GET {}: 500 Oops", 'Get "{}": connection refused', "cannot fetch {}"])
def test_a_checks_output_loses_the_password_and_query_of_its_url(node, output):
    node.held = node.listed = [service("web")]
    said = output.format("http://probe:hu@sh@web:80/health?key=hush:hush")
    node.held_checks = node.listed_checks = [check("web", "critical", Output=said)]
    assert look(node).troubles[0].note == output.format("http://probe:...@web:80/health?...")


def test_without_node_read_nothing_looks_like_a_zombie(cluster, node):
    node.held = node.listed = [service("web")]
    cluster.may_read = lambda resource, _: resource != "node"
    assert "lacks node:read" in could_not_tell(node)


def test_two_lists_emptied_by_a_weak_token_are_not_clean(cluster, node):
    node.held = [service("web")]
    cluster.may_read = lambda resource, _: resource != "service"
    assert "lacks service:read" in could_not_tell(node)


def test_a_token_for_some_services_speaks_only_of_those(cluster, node):
    node.held = [service("web"), service("db"), service("web-api", ID="x-1")]
    node.listed = [service("web-api", ID="x-1")]
    cluster.may_read = lambda resource, name: resource != "service" or name.startswith("web")

    seen = look(node, ask_about={"web-old", "db"})

    assert (seen.coverage, [each.service_id for each in seen.troubles]) == (looks.PARTIAL, ["web"])
    assert seen.would_show(Trouble(looks.ZOMBIE, "web-old", "web-old"))
    assert not seen.would_show(Trouble(looks.ZOMBIE, "db", "db"))


def test_a_consul_that_says_it_filtered_or_will_not_say_is_not_clean(node):
    filtered = {"X-Consul-Results-Filtered-By-ACLs": "true"}
    node.interfere = lambda path: path == "agent/services" and web.json_response({}, headers=filtered)
    assert "lacks service:read" in could_not_tell(node)
    node.interfere = lambda path: path.startswith("internal/") and web.Response(status=404)
    assert "does not say" in could_not_tell(node)


def test_an_external_node_has_no_orphans(node):
    node.listed, node.listed_checks, node.listed_id = [service("db")], [], ""
    assert "external node" in could_not_tell(node)


def test_an_agent_that_is_not_the_catalogs_node_is_not_compared(node):
    node.held, node.listed_id = [service("web")], "another"
    assert "two agents share the name" in could_not_tell(node)
    assert "leads to another agent" in could_not_tell(node, expected="node-1")


def test_a_load_balancer_over_agents_gives_no_zombie(node):
    node.held, node.held_checks = [service("web")], [check("web", Node="node-1")]
    assert "load balancer" in could_not_tell(node)


def test_no_server_is_one_reason_and_no_zombie(cluster, node):
    node.held, cluster.has_leader = [service("web"), service("db")], False
    assert "no Consul server that leads" in could_not_tell(node)
    assert look(node).no_catalog


def test_a_redirect_is_not_followed_and_no_proxy_is_used(cluster, node, monkeypatch):
    elsewhere = cluster.nodes[1]
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", "")
    node.interfere = lambda path: web.Response(status=307, headers={"Location": f"{elsewhere.url}/v1/{path}"})
    assert "redirect" in could_not_tell(node)
    assert [name for name, *_ in cluster.requests] == [node.name]


def test_it_only_reads(cluster, node):
    node.held = [service("web")]
    assert found(node) == [(looks.ZOMBIE, "web")]
    assert {(method, path) for _, method, path in cluster.requests if method != "GET"} == {
        ("POST", "internal/acl/authorize")
    }


@pytest.mark.parametrize(
    ("status", "body", "why"),
    [(200, "<html>", "as Consul does"), (200, "[" * 2000, "an answer of over"), (502, TOKEN, "HTTP 502")],
)
def test_an_odd_answer_is_named_but_never_repeated(node, monkeypatch, status, body, why):
    monkeypatch.setattr(client, "MOST_BYTES", 1000)
    node.interfere = lambda _: web.Response(status=status, text=body)
    said = could_not_tell(node)
    assert why in said
    assert body not in said


def test_a_hung_agent_is_given_up_on(node, monkeypatch):
    monkeypatch.setattr(client, "REQUEST_SECONDS", 0.01)
    node.hangs = True
    assert "did not answer in time" in could_not_tell(node)


def test_a_flood_of_troubles_is_cut_short_and_says_so(node):
    node.held = [service(f"web-{number}") for number in range(looks.MOST_TROUBLES + 1)]
    seen = look(node)
    assert (seen.coverage, len(seen.troubles)) == (looks.PARTIAL, looks.MOST_TROUBLES)


@pytest.mark.parametrize("name", [HOSTILE, "it's $HOME; ls"])
def test_a_name_stays_one_word_in_a_cure(name):
    def words(command):
        script = f'consul() {{ printf \'%s\\0\' "$@"; }}; curl() {{ consul "$@"; }}; {command}'
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")

    assert f"-id={name}" in words(advise(Trouble(looks.ZOMBIE, name, name), name).removal)
    sent = words(advise(Trouble(looks.ORPHAN, name, name), name).command)
    assert json.loads(sent[sent.index("--data") + 1]) == {"Node": name, "ServiceID": name}


@pytest.mark.parametrize(
    ("on_agent", "in_catalog", "cures"),
    [
        ({"Port": "81"}, {"Port": "80"}, ["services register"]),
        ({"Check service:web": "critical"}, {"Check service:web": "passing"}, ["services register"]),
        ({"Check disk": "critical"}, {"Check disk": "passing"}, ["agent/check/register"]),
        ({}, {"Check disk": "passing"}, ['"CheckID":"disk"']),
        ({"Port": "81"}, {"Check disk": "passing"}, ["services register", '"CheckID":"disk"']),
    ],
)
def test_the_cure_for_a_stale_entry_fits_what_differs(on_agent, in_catalog, cures):
    commands = advise(Trouble(looks.STALE, "web", "web", "", on_agent, in_catalog), "a").command.split(" && ")
    assert all(cure in command for cure, command in zip(cures, commands, strict=True))


def test_the_table_has_no_control_character_and_no_token(command, node):
    node.held, node.listed = [service(HOSTILE)], [service(HOSTILE + "\0")]
    status, table = command("--address", node.url)
    assert status == 2
    assert all(line.isprintable() for line in table.split("\n"))
    assert TOKEN not in table


def test_a_partial_look_with_a_zombie_tells_both(command, cluster, node):
    node.held, cluster.may_read = [service("web")], lambda resource, name: resource != "service" or name == "web"
    status, text = command("--address", node.url, "--json")
    assert (status, [each["kind"] for each in json.loads(text)["findings"]]) == (2, [looks.ZOMBIE, looks.UNSEEN])


@pytest.mark.parametrize("arguments", [["--adress", "x"], ["--address"], ["--address", "ftp://x"], ["--address", ""]])
def test_a_usage_error_exits_3(command, arguments):
    assert command(*arguments)[0] == 3


def test_a_crash_exits_3(command, node, monkeypatch):
    monkeypatch.setattr(check_consul, "look_at", None)
    assert command("--address", node.url) == (3, "Could not tell: The check broke off with TypeError.\n")


def test_the_token_file_wins_and_basic_auth_is_sent(tmp_path):
    (tmp_path / "token").write_text("from-file\n")
    variables = {"CONSUL_HTTP_TOKEN": "x", "CONSUL_HTTP_TOKEN_FILE": str(tmp_path / "token"), "CONSUL_HTTP_AUTH": "u:p"}
    endpoint = from_environment(None, variables)
    assert endpoint.url == "http://127.0.0.1:8500"
    assert endpoint.headers == {
        "X-Consul-Token": "from-file",
        "Authorization": f"Basic {base64.b64encode(b'u:p').decode()}",
    }
    assert "from-file" not in repr(endpoint)


@pytest.mark.parametrize(
    "variables",
    [
        {"CONSUL_HTTP_ADDR": "http://user:hush@127.0.0.1"},
        {"CONSUL_HTTP_ADDR": "127.0.0.1:99999"},
        {"CONSUL_HTTP_TOKEN": "hush\nX: y"},
        {"CONSUL_HTTP_TOKEN_FILE": "/"},
        {"CONSUL_HTTP_SSL": "perhaps"},
        {"CONSUL_HTTP_SSL": "1", "CONSUL_CACERT": __file__},
        {"CONSUL_HTTP_SSL": "1", "CONSUL_CLIENT_CERT": __file__},
    ],
)
def test_a_bad_variable_is_refused_without_its_value(variables):
    with pytest.raises(BadSetting) as refusal:
        from_environment(None, variables)
    assert "hush" not in str(refusal.value)


def test_a_push_that_a_proxy_refuses_is_replaced_by_could_not_tell(node, monkeypatch):
    node.held, sent = [service("web")], []
    monkeypatch.setattr(consul_push, "ONE_OF_MANY_LOOKS", QUICK)
    monkeypatch.setattr(consul_push.os, "environ", {"CONSUL_HTTP_TOKEN": TOKEN})

    async def send(_name, look, _reply, **_):
        sent.append(look.coverage)
        if look.troubles:
            raise Unreachable("too large", status=413)
        raise asyncio.CancelledError

    up = asyncio.Event()
    up.set()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(consul_push.ConsulPush(SimpleNamespace(up=up, send=send), node.url).run())
    assert sent == [looks.OBSERVED, looks.UNOBSERVED]
