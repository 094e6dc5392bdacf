"""Polling and pushes against stand-in Consul agents, and the findings that come of them."""

import re
import ssl
import subprocess
import uuid

import pytest
from aiohttp import web
from django.db import connection
from django.template.loader import render_to_string
from django.test.utils import CaptureQueriesContext

from apps.agents.actions import retire_host, save_host
from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent, Host
from apps.consul import actions, host_summary, polling, pushes, recording, reporting, rounds
from apps.consul.models import Cluster, Node, Push
from apps.core import changes, clocks, sight
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.findings.groups import grouped
from apps.findings.models import Finding
from tests.support.edits import post_form
from tests.support.programs import free_port, program
from tests.support.rows import as_stored, make_agent, make_agents, say_hello
from tests.support.stand_in_consul import TOKEN, StandIn, StandInCluster, check, service
from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.watch.consul.reader import Patience

CLUSTERS = "/api/v1/consul/clusters/"
ZOMBIE = ("service.zombie", "node-1", "web")
UNOBSERVED = ("source.unobserved", "", "dc1")
WEB = Trouble(looks.ZOMBIE, "web", "web", on_agent={"Name": "web", "Port": "80"})


@pytest.fixture
def consul(monkeypatch):
    monkeypatch.setattr(rounds, "ONE_OF_MANY_LOOKS", Patience(readings=1, pause=0, limit=45))
    with StandInCluster() as consul:
        yield consul


@pytest.fixture
def node(consul):
    return consul.nodes[1]


@pytest.fixture
def cluster(consul, node):
    cluster = Cluster(name="dc1", url=consul.url, agent_urls=[node.url])
    actions.save_cluster(cluster, actor=SYSTEM, token=TOKEN)
    return cluster


@pytest.fixture
def poll(clock, cluster):
    def run(times=3):
        for _ in range(times):
            clock.advance(10)
            polling.poll_due_clusters()
        return open_findings()

    return run


@pytest.fixture
def push(clock):
    def run(agent, *troubles, times=3, apart=10, **fields):
        fields = {"coverage": looks.OBSERVED, "node": "node-1", "node_id": "id-node-1", "datacenter": "dc1", **fields}
        for _ in range(times):
            clock.advance(apart)
            pushes.take_in(agent, Look(troubles=troubles, **fields))
        return open_findings()

    return run


def open_findings():
    reporting.report_findings()
    return sorted(Finding.objects.open().values_list("kind", "host", "subject"))


def refuse(_path):
    return web.Response(status=502)


def test_a_difference_is_a_finding_once_it_has_lasted_and_ends_with_its_cure(poll, node):
    node.held = [service("web")]
    assert poll(2) == []
    node.listed = node.held
    assert poll(1) == []
    node.listed = []
    assert poll(2) == []
    assert poll(1) == [ZOMBIE]
    node.listed = node.held
    assert poll(1) == []


@pytest.mark.one_stack
def test_looks_in_a_burst_do_not_count_as_lasting(push):
    assert push(make_agent("node-1"), WEB, times=5, apart=1) == []


def test_a_round_that_finds_nothing_new_writes_only_that_it_took_place(poll, node):
    node.held, node.listed = [service("web"), service("db")], [service("db")]
    node.held_checks = node.listed_checks = [check("db", "critical", Output="at 10:00")]
    Cluster.objects.update(agent_urls=[node.url, node.url.replace("127.0.0.1", "localhost")])
    assert poll() == [("check.failing", "node-1", "db"), ZOMBIE]
    node.listed_checks[0]["Output"] = "at 10:01"

    with CaptureQueriesContext(connection) as queries:
        poll(1)

    writes = [re.match(r'\w+ (?:INTO |FROM )?"(\w+)"(?: SET "(\w+)")?', each["sql"]) for each in queries]
    writes = [each.groups() for each in writes if each and each[0].startswith(("INSERT", "UPDATE", "DELETE"))]
    assert writes == [("consul_cluster", "polled"), ("agents_agent", "last_seen")]


def test_a_failing_check_gets_its_output_when_the_catalog_does(poll, node):
    node.held = node.listed = [service("db")]
    node.held_checks = node.listed_checks = [check("db", "critical")]
    poll()
    node.listed_checks[0]["Output"] = "connection refused"
    poll(1)
    assert Finding.objects.get().cause.endswith("connection refused")


def test_a_second_worker_finds_the_turn_taken_and_an_old_round_undoes_nothing(poll, consul, cluster, node, clock):
    long_ago = recording.Recorder(cluster, clocks.uptime())
    node.held = [service("web")]
    poll()
    consul.requests.clear()

    polling.poll_due_clusters()
    long_ago.record([rounds.Visit(rounds.Target(node.url), Look(looks.OBSERVED, node=node.name))])

    assert (consul.requests, open_findings()) == ([], [ZOMBIE])


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_clock_step_neither_stalls_nor_hastens_a_finding(poll, push, node, clock, step):
    agent, node.held = make_agent("other"), [service("web")]
    poll(1)
    push(agent, WEB, times=1, apart=0, node_id="other")
    clock.step(step)
    polling.poll_due_clusters()
    assert push(agent, WEB, apart=0, node_id="other") == poll(1) == []
    assert poll(1) == [ZOMBIE]


def test_a_suspicion_stored_with_a_date_still_becomes_a_finding(poll, node):
    node.held = [service("web")]
    poll(1)
    for each in Node.objects.all():
        Node.objects.filter(pk=each.pk).update(suspicions=re.sub(r'"began":[\d.]+', '"since":1.8e9', each.suspicions))
    assert poll(2) == [ZOMBIE]


@pytest.mark.one_stack
def test_a_clean_push_does_not_stand_once_pushes_stop(push, clock):
    def after(seconds, advance=clock.advance):
        for _ in range(seconds // 10):
            advance(10)
            found = open_findings()
        return found, host_summary.summarise(agent.host).coverage.text

    agent = make_agent("node-1")
    push(agent, times=1)
    clock.step(3600)
    assert after(200, clock.advance_deaf) == after(120) == ([], "observed")
    assert after(50) == ([("source.unobserved", "node-1", "Consul agent")], "unobserved")
    assert push(agent, times=1) == []

    Agent.objects.update(liveness="silent")
    assert after(200) == ([], "unobserved")
    Agent.objects.update(liveness="alive")
    assert after(60) == ([], "unobserved")


@pytest.mark.one_stack
def test_a_hung_agent_holds_back_no_other(poll, consul, node, monkeypatch):
    node.hangs, record, seen_meanwhile = True, recording.Recorder.record, []

    def record_and_release(self, batch):
        record(self, batch)
        if node.hangs and (observed := list(Node.objects.filter(coverage="observed").values_list("name", flat=True))):
            seen_meanwhile.extend(observed)
            node.hangs = False

    monkeypatch.setattr(recording.Recorder, "record", record_and_release)
    poll(1)

    assert seen_meanwhile == ["node-0"]
    assert Node.objects.filter(coverage="observed").count() == 2


@pytest.mark.parametrize("blindness", ["agent", "server", "node read", "service read", "secret key"])
@pytest.mark.one_stack
def test_being_unable_to_look_is_one_finding_and_resolves_nothing(poll, consul, node, blindness):
    node.held, node.listed = [service("web"), service("db")], [service("db")]
    node.held_checks = node.listed_checks = [check("db", "critical")]
    before = poll()

    node.interfere = refuse if blindness == "agent" else None
    consul.has_leader = blindness != "server"
    consul.may_read = lambda resource, _: blindness != f"{resource} read"
    if blindness == "secret key":
        Cluster.objects.update(token_is_lost=True)

    assert poll(1) == before
    assert poll(2) == [*before, UNOBSERVED]


@pytest.mark.parametrize("blindness", ["agent", "server"])
@pytest.mark.one_stack
def test_a_host_that_cannot_be_looked_at_is_not_healthy(poll, push, consul, node, blindness):
    def status():
        return Host.objects.with_status().get(name="node-1").status

    def blind(is_blind):
        node.interfere = refuse if is_blind and blindness == "agent" else None
        consul.has_leader = not (is_blind and blindness == "server")
        return poll(), status()

    assert blind(False) == ([], "healthy")
    assert blind(True) == ([UNOBSERVED], "degraded")
    assert blind(False) == ([], "healthy")
    blind(True)
    push(make_agent("node-1"))
    assert status() == "healthy"


@pytest.mark.one_stack
def test_a_partial_token_sees_a_cure_within_its_rights_and_forgets_no_hidden_node(poll, consul, node):
    node.held = [service("web"), service("db")]
    poll()
    consul.may_read = lambda _, name: name in ("web", "node-1")
    Cluster.objects.update(url=node.url, agent_urls=[])
    node.held = []

    assert poll() == [("service.zombie", "node-1", "db"), UNOBSERVED]
    assert Node.objects.count() == 2


def test_a_failed_member_is_a_silent_host_until_it_leaves(poll, node):
    poll(1)
    node.status, node.interfere = 4, refuse
    assert poll() == [("agent.silent", "node-1", "node-1")]
    assert Host.objects.with_status().get(name="node-1").status == "silent"

    node.status = 3
    assert poll(1) == []
    assert "any more" in Finding.objects.get().resolution
    assert [host.name for host in Host.objects.in_service()] == ["node-0"]


def test_an_external_node_has_failing_checks_but_no_orphan_and_no_host(poll, consul):
    checks = [check("db", "critical")]
    consul.nodes.append(StandIn("rds", listed=[service("db")], listed_checks=checks, status=None, listed_id=""))
    assert poll() == [("check.failing", "", "dc1/rds/db")]
    assert not Host.objects.filter(name="rds").exists()


def test_a_member_that_becomes_external_leaves_no_zombie_behind(poll, node):
    node.held = [service("web")]
    assert poll() == [ZOMBIE]
    node.status, node.listed_id = None, ""
    Cluster.objects.update(agent_urls=[])
    assert poll(1) == []


def test_many_loopback_only_agents_are_one_finding_and_a_page_of_reasons(poll, consul, console, monkeypatch):
    consul.nodes += [StandIn(f"hidden-{number}") for number in range(12)]
    monkeypatch.setattr(rounds, "MOST_RETRIES", 10)
    Cluster.objects.update(agent_port=free_port())

    assert poll() == [UNOBSERVED]
    assert "connection refused" in Finding.objects.get().cause
    assert all(host.startswith("hidden-") for host in Finding.objects.get().spans)
    page = console.get("/consul/clusters/dc1/?coverage=observed").text
    assert "12 nodes</a>: The agent cannot be reached (connection refused)." in page
    assert "hidden-3" not in page


@pytest.mark.one_stack
def test_members_are_found_at_their_own_address_and_checked_for_who_they_are(poll, consul, node, api):
    consul.nodes.append(StandIn("node-2"))
    Cluster.objects.update(agent_urls=[], agent_port=int(node.url.rpartition(":")[2]))
    node.held = [service("web")]

    assert poll() == [ZOMBIE, UNOBSERVED]
    (unseen,) = api.get("/api/v1/consul/nodes/?cluster=dc1&coverage=unobserved").json()["results"]
    assert (unseen["name"], unseen["reason"]) == ("node-2", "The agent leads to another agent, node-1.")


def test_a_name_in_two_clusters_does_not_let_one_clear_the_other(poll, node):
    node.held = [service("web")]
    poll(1)
    with StandInCluster() as other:
        other.nodes[1].listed = [service("db")]
        actions.save_cluster(
            Cluster(name="dc2", url=other.url, agent_urls=[other.nodes[1].url]), actor=SYSTEM, token=TOKEN
        )
        assert poll() == [("service.orphan", "", "dc2/node-1/db"), ZOMBIE]


def test_any_text_from_consul_is_stored_and_shown_as_text(poll, node, console):
    odd = "<img src=x>\0\x1b\n"
    node.name, node.held = f"odd {odd}".replace("\n", ""), [service(odd + "é" * 3000, Tags=[odd])]
    node.listed_checks.append({"CheckID": odd, "Status": "critical", "Output": odd})
    node.held_checks = node.listed_checks[1:]

    assert [kind for kind, *_ in poll()] == ["check.failing", "service.zombie"]
    for finding in Finding.objects.all():
        assert (finding.subject + finding.cause + finding.remedy).isprintable()
        assert "<img src=x" not in console.get(finding.get_absolute_url()).text
    assert "&lt;img" in console.get("/consul/clusters/dc1/").text


def test_findings_follow_an_alias_and_outlive_a_retirement(poll, node):
    node.held, host = [service("web")], make_agent("big-iron").host
    poll()
    save_host(host, actor=SYSTEM, pin=None, aliases=["node-1"])
    assert open_findings() == [("service.zombie", "big-iron", "web")]
    assert "dc1" in render_to_string("consul/host_card.html", {"summary": host_summary.summarise(host)})
    retire_host(host, actor=SYSTEM)
    assert poll(1) == [ZOMBIE]


def test_removing_a_cluster_resolves_its_findings_and_says_so(poll, node, api, cluster, clock):
    node.held = [service("web")]
    poll()
    assert api.delete(f"{CLUSTERS}dc1/").status_code == 204
    recording.Recorder(cluster, clocks.uptime()).record([rounds.Finished([])])
    assert "removed the Consul cluster dc1" in Finding.objects.get(state="resolved").resolution
    assert (Host.objects.in_service().count(), Cluster.objects.count()) == (0, 0)


def test_a_push_needs_no_cluster_and_speaks_only_for_its_own_host(push):
    honest, liar = make_agent("node-1"), make_agent("other")
    assert push(honest, WEB) == [ZOMBIE]
    assert push(liar, Trouble(looks.FAILED_MEMBER)) == [ZOMBIE]
    assert push(liar, WEB) == [ZOMBIE, ("service.zombie", "other", "web")]
    assert host_summary.summarise(honest.host).coverage.text == "observed"
    honest.session = "an earlier one"
    with pytest.raises(TurnedAway):
        push(honest)


def test_a_push_under_another_name_neither_doubles_nor_clears_what_is_polled(poll, push, node, api):
    node.held, other = [service("web")], make_agent("other")
    poll()
    assert push(other, WEB) == push(other) == [ZOMBIE]
    assert "alias node-1" in api.get("/api/v1/consul/nodes/?q=node-1").json()["results"][0]["reason"]


def test_a_push_covers_a_node_that_polling_has_lost_and_sees_its_cure(poll, push, node):
    agent, node.held = make_agent("node-1"), [service("web")]
    assert push(agent, WEB) == poll() == [ZOMBIE]
    node.interfere = refuse
    assert poll() == [ZOMBIE]
    assert push(agent, times=1) == []
    Agent.objects.filter(pk=agent.pk).update(liveness="silent")
    assert open_findings() == [UNOBSERVED]


def test_an_orphan_that_only_a_push_sees_is_not_also_a_failing_check(poll, push, node):
    agent, failing = make_agent("node-1"), ("check.failing", "node-1", "db")
    node.listed, node.listed_checks, node.interfere = [service("db")], [check("db", "critical")], refuse
    orphan = Trouble(looks.ORPHAN, "db", "db", in_catalog={"Name": "db"})
    critical = Trouble(looks.FAILING, "db", "db", "service:db")
    poll()
    assert failing in push(make_agent("other"), orphan, critical)
    assert failing not in push(agent, orphan, critical)


def test_hosts_that_all_lose_consuls_servers_are_one_finding(push):
    for agent in make_agents(3):
        found = push(agent, coverage=looks.UNOBSERVED, why="No leader.", no_catalog=True, node_id=str(uuid.uuid4()))
    assert found == [("source.unobserved", "", "Consul servers of dc1")]
    assert Finding.objects.get().spans == ["host-0", "host-1", "host-2"]


def test_hosts_that_cannot_read_their_consul_keep_their_findings_and_share_a_cause(push):
    agents = make_agents(2)
    push(agents[0], WEB)
    for agent in agents:
        found = push(agent, coverage=looks.UNOBSERVED, why="Refused.", node="", node_id="")
    assert len(found) == 3
    assert len(grouped(Finding.objects.open())) == 2


def test_an_agent_restarted_without_the_option_is_no_longer_watching(push, clock):
    agent = make_agent("node-1")
    push(agent, WEB)
    say_hello(agent.pk, run=2)
    Agent.objects.update(session="new", session_began=clocks.listened())
    assert open_findings() == [ZOMBIE]
    clock.advance(60)
    assert (open_findings(), Push.objects.count()) == ([], 0)
    assert "any more" in Finding.objects.get().resolution


def test_the_token_is_stored_encrypted_and_shown_nowhere(api, console, consul):
    made = api.post(CLUSTERS, {"name": "dc.1", "url": consul.url + "/", "token": TOKEN}, format="json")
    cluster = Cluster.objects.get()
    assert (made.status_code, made.json()["has_token"], cluster.endpoint().token) == (201, True, TOKEN)
    assert TOKEN not in as_stored(Cluster)

    pages = ["/consul/clusters/", "/consul/clusters/dc.1/", "/consul/clusters/dc.1/edit/", "/admin/consul/cluster/"]
    answers = [console.get(page) for page in [*pages, f"/admin/consul/cluster/{cluster.pk}/change/"]]
    assert {answer.status_code for answer in answers} == {200}
    answers += [made, api.get(CLUSTERS), console.post("/consul/new/", {"url": "bad", "token": TOKEN})]
    everything = "".join(answer.text for answer in answers) + str(list(AuditEntry.objects.values()))
    assert TOKEN not in everything
    assert cluster.sealed_token not in everything


@pytest.mark.parametrize(
    "change",
    [
        {"url": "http://127.0.0.1:9"},
        {"agent_urls": ["http://127.0.0.1:9"]},
        {"agent_port": 9},
        {"tls_server_name": "x"},
    ],
)
def test_the_stored_token_goes_to_no_new_address(api, console, cluster, consul, change):
    refused = api.patch(f"{CLUSTERS}dc1/", change, format="json")
    assert (refused.status_code, list(refused.json())) == (400, ["token"])
    form = {"name": "dc1", "url": cluster.url, **change}
    assert "Enter it again" in post_form(console, "/consul/clusters/dc1/edit/", form).text
    assert "Enter it again" in console.post("/consul/clusters/dc1/edit/", {**form, "test": 1}).text
    assert consul.requests == []
    assert api.patch(f"{CLUSTERS}dc1/", {**change, "token": "retyped"}, format="json").status_code == 200


def test_an_edit_that_adds_no_address_keeps_the_token(console, cluster):
    form = {"name": "main", "url": cluster.url, "token": "", "agent_urls": ""}
    assert post_form(console, "/consul/clusters/dc1/edit/", form).status_code == 302
    assert Cluster.objects.get(name="main", agent_urls=[]).endpoint().token == TOKEN


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("url", "http://user:password@127.0.0.1"),
        ("url", "unix:///run/consul.sock"),
        ("url", "http://127.0.0.1/?token=x"),
        ("agent_urls", "http://127.0.0.1"),
        ("agent_urls", ["127.0.0.1"]),
        ("agent_port", 70000),
        ("token", "two words"),
        ("ca_certificate", "é"),
        ("name", "a/b"),
    ],
)
@pytest.mark.one_stack
def test_a_bad_field_is_named(api, field, value):
    refused = api.post(CLUSTERS, {"name": "dc1", "url": "http://127.0.0.1:9", field: value}, format="json")
    assert (refused.status_code, list(refused.json())) == (400, [field])


def test_only_an_admin_changes_or_tests_a_cluster(api_as, console_as, cluster, consul):
    api, console, body = api_as("operator"), console_as("operator"), {"name": "dc2", "url": consul.url}
    answers = [
        api.post(CLUSTERS, body, format="json"),
        api.patch(f"{CLUSTERS}dc1/", body, format="json"),
        api.delete(f"{CLUSTERS}dc1/"),
        api.post(f"{CLUSTERS}dc1/test/"),
        api.post("/api/v1/consul/test/", body, format="json"),
        console.post("/consul/new/", {**body, "test": 1}),
        console.post("/consul/clusters/dc1/test/"),
    ]
    assert ({answer.status_code for answer in answers}, consul.requests) == ({403}, [])


@pytest.mark.one_stack
def test_a_connection_test_lists_each_missing_right_before_and_after_saving(api, console, cluster, consul, node):
    assert api.post(f"{CLUSTERS}dc1/test/").json()["ok"]
    consul.may_read, node.interfere = lambda resource, _: resource == "node", refuse

    trial = api.post(f"{CLUSTERS}dc1/test/").json()
    unsaved = console.post("/consul/new/", {"url": consul.url, "token": TOKEN, "test": 1}).text

    assert (trial["ok"], [each["right"] for each in trial["missing_rights"]]) == (False, ["service:read", "agent:read"])
    assert [bool(each["problem"]) for each in trial["agents"]] == [False, True]
    assert "service:read" in unsaved
    assert "agent:read" in console.post("/consul/clusters/dc1/test/").text
    assert Cluster.objects.count() == 1


@pytest.mark.one_stack
def test_https_is_trusted_through_the_given_ca_and_name(api, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=consul"]
    make += ["-addext", "subjectAltName=DNS:server.dc1.consul"]
    subprocess.run([program("openssl", "openssl"), *make, "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    trust = {"ca_certificate": certificate.read_text(), "tls_server_name": "server.dc1.consul"}

    with StandInCluster(1, tls) as consul:
        problems = [
            api.post("/api/v1/consul/test/", {"url": consul.url, "token": TOKEN, **given}, format="json").json()[
                "problem"
            ]
            for given in (trust, {**trust, "ca_certificate": ""}, {**trust, "tls_server_name": ""})
        ]

    assert problems[0] == ""
    assert all("not trusted" in problem for problem in problems[1:])


@pytest.mark.parametrize("through_a_server", [True, False])
@pytest.mark.one_stack
def test_a_failed_member_in_another_segment_is_found(poll, consul, through_a_server):
    consul.gossips_everywhere = through_a_server
    consul.nodes.append(dmz := StandIn("dmz-1", segment="dmz", status=4))
    dmz.listed_checks[0]["Status"] = "critical"
    assert poll() == [("agent.silent", "dmz-1", "dmz-1")]


@pytest.mark.one_stack
def test_a_partition_is_polled_in_all_its_namespaces(poll, consul, node):
    consul.version, consul.partition, consul.namespaces = "1.22.0+ent", "shop", ["default", "team-a"]
    node.listed = [service("db", Namespace="team-a")]
    node.held = [*node.listed, service("web"), service("web", Namespace="team-a")]
    node.held_checks = node.listed_checks = [check("db", "critical", Namespace="team-a")]
    assert poll() == [("check.failing", "node-1", "team-a/db"), ("service.zombie", "node-1", "team-a/web"), ZOMBIE]


@pytest.mark.one_stack
def test_an_older_agents_push_ends_nothing_that_it_does_not_compare(poll, push, node):
    node.held, node.listed = [service("web", SocketPath="/run/new")], [service("web")]
    agent, stale = make_agent("node-1"), [("service.stale", "node-1", "web")]
    assert poll() == push(agent) == stale
    assert push(agent, compares_all=True) == []


def page_of(console, name):
    context = console.get(Cluster(name=name).get_absolute_url()).context
    tiles = {label: count for label, count, *_ in context["tiles"]}
    return tiles, [finding.subject for finding in context["findings"]]


def test_the_page_of_a_stopped_cluster_lists_that_finding_and_no_member_as_alive(poll, consul, console, api):
    def members(state):
        return len(api.get(f"/api/v1/consul/nodes/?state={state}").json()["results"])

    poll()
    assert members("alive") == 2
    consul.nodes[0].interfere = refuse
    poll()
    tiles, subjects = page_of(console, "dc1")
    assert (tiles["open findings"], subjects) == (1, ["dc1"])
    assert (members("alive"), members("unknown")) == (0, 2)


def test_of_two_clusters_with_the_same_node_names_each_lists_its_own(poll, node, console):
    node.held = [service("web")]
    poll()
    with StandInCluster() as twin:
        twin.nodes[1].held = [service("db"), service("api")]
        actions.save_cluster(
            Cluster(name="dc", url=twin.url, agent_urls=[twin.nodes[1].url]), actor=SYSTEM, token=TOKEN
        )
        poll()
    assert page_of(console, "dc1")[1] == ["web"]
    assert sorted(page_of(console, "dc")[1]) == ["dc/node-1/api", "dc/node-1/db"]


def test_nothing_counts_as_observed_while_trimtab_is_blind(poll, push, console, api, monkeypatch):
    agent = make_agent("alone")
    poll(), push(agent, node_id="alone")
    assert page_of(console, "dc1")[0] == {"observed": 2, "observed in part": 0, "not observed": 0, "open findings": 0}

    monkeypatch.setattr(sight, "why_blind", lambda *_: "No pulse from the worker.")

    assert page_of(console, "dc1")[0] == {
        "observed": 0,
        "observed in part": 0,
        "not observed": 2,
        "open findings": None,
    }
    nodes = api.get("/api/v1/consul/nodes/").json()["results"]
    assert {(each["state"], each["coverage"]) for each in nodes} == {("unknown", "unobserved")}
    assert host_summary.summarise(agent.host).coverage.text == "unobserved"


@pytest.mark.parametrize("is_reached", [True, False])
@pytest.mark.parametrize(
    ("checks", "words"),
    [
        ([check("web")], ""),
        ([], "removed from Consul"),
        ([check("web", CheckID="another")], "removed from Consul"),
        ([check("web", "critical"), check("web", "critical", CheckID="_service_maintenance:web")], "in maintenance"),
        ([check("web", "critical"), {"CheckID": "_node_maintenance", "Status": "critical"}], "in maintenance"),
    ],
)
@pytest.mark.one_stack
def test_a_failing_check_is_cured_only_by_passing(poll, node, checks, words, is_reached):
    node.held = node.listed = [service("web")]
    node.held_checks = node.listed_checks = [check("web", "critical")]
    node.interfere = None if is_reached else refuse
    poll()
    node.held_checks = node.listed_checks = checks
    poll(1)
    finding = Finding.objects.get(kind="check.failing", state="resolved")
    assert (finding.cured, words in finding.resolution) == (not words, True)


def test_a_service_that_failed_for_long_enough_to_be_reaped_is_not_taken_as_removed_by_choice(poll, node, clock):
    node.held = node.listed = [service("web")]
    node.held_checks = node.listed_checks = [check("web", "critical")]
    poll()
    clock.advance(40)
    node.held = node.listed = node.held_checks = node.listed_checks = []
    poll(1)
    assert "DeregisterCriticalServiceAfter" in Finding.objects.get(kind="check.failing", state="resolved").resolution


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.one_stack
def test_a_nodes_own_check_is_cured_only_by_passing(poll, node, is_removed):
    node.held_checks = node.listed_checks = [{"CheckID": "disk", "Status": "critical"}]
    poll()
    node.held_checks = node.listed_checks = [] if is_removed else [{"CheckID": "disk", "Status": "passing"}]
    poll(1)
    assert Finding.objects.get(kind="check.failing").cured is not is_removed


def test_a_pushed_check_that_is_removed_is_not_cured(push):
    agent = make_agent("node-1")
    push(agent, Trouble(looks.FAILING, "web", "web", "service:web"))
    push(agent, times=1, check_ids={"web": ()})
    assert "removed from Consul" in Finding.objects.get().resolution


def test_a_failing_check_whose_service_falls_out_of_step_is_not_cured(poll, node):
    node.held = node.listed = [service("web")]
    node.held_checks = node.listed_checks = [check("web", "critical")]
    poll()
    node.held = [service("web", Port=81)]
    assert poll() == [("service.stale", "node-1", "web")]
    assert not Finding.objects.get(kind="check.failing").cured


def test_a_zombie_is_not_cured_when_its_only_watcher_stops(poll, push, node, clock):
    agent, node.interfere = make_agent("node-1"), refuse
    poll()
    assert ZOMBIE in push(agent, WEB)
    Agent.objects.filter(pk=agent.pk).update(session="new", session_began=clocks.listened())
    clock.advance(60)
    assert ZOMBIE not in open_findings()
    assert "no longer pushes" in Finding.objects.get(kind="service.zombie").resolution


def test_findings_that_stand_are_reported_without_the_write_lock(poll, node, monkeypatch):
    node.held = [service("web")]
    assert poll() == [ZOMBIE]
    monkeypatch.setattr("apps.core.changes._lock_index", None)

    assert open_findings() == [ZOMBIE]


def test_a_census_is_stored_in_writes_of_a_bounded_number_of_nodes(poll, consul, monkeypatch):
    monkeypatch.setattr("apps.consul.recording.NODES_IN_A_WRITE", 1)
    stored, lock = [], changes._lock_index
    monkeypatch.setattr(changes, "_lock_index", lambda: stored.append(Node.objects.count()) or lock())

    poll(1)

    assert sorted(set(stored)) == list(range(len(consul.nodes) + 1))
