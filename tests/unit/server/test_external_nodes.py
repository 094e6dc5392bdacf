"""Nodes with no agent: who may write them, how they read, and how an agent takes one over."""

import json

import pytest

from apps.agents import watched
from apps.agents.actions import retire_host
from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent, Alias, Environment, Host
from apps.core.actor import SYSTEM
from apps.core.changes import changed_since, current_index
from apps.core.errors import Forbidden, Refusal
from apps.core.models import AuditEntry
from apps.findings.models import Finding
from apps.services.external import actions, bodies
from apps.services.external.models import ExternalCheck, ExternalNode
from apps.services.slices import load_slice
from tests.support.jobs import judge_services
from tests.support.rows import (
    as_fields,
    as_stored,
    as_token,
    make_agent,
    make_token,
    register_external,
    report_in_full,
    service_report,
    writing_to,
)
from trimtab_agent.shared.acl import Rights, Rule
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.consul_reads import parse_read
from trimtab_agent.shared.manifest.service_lists import Query, passing_instances
from trimtab_agent.shared.tree import BadInput

ALL = 'service_prefix "" { policy = "write" }\nnode_prefix "" { policy = "write" }'
READER = Rights(Rule(resource, "", True, "read") for resource in ("node", "service"))
DB = {"Service": "db", "Port": 5432}


@pytest.fixture
def token():
    return make_token(ALL)


def check(status, check_id="up", service="db"):
    return {"CheckID": check_id, "ServiceID": service, "Status": status}


def deregister(node, token, **fields):
    actions.deregister(bodies.read_deregistration(as_fields(Node=node, **fields)), **as_token(token))


def read(path, **query):
    question = parse_read(path, list(query.items()), "dc1", "web-1").question
    return json.loads(question.answer(load_slice(question.topic), READER))


def instances(name="db", **query):
    return [(each["Node"]["Node"], each["Service"]["Port"]) for each in read(f"health/service/{name}", **query)]


def given(environment="prod"):
    return [each["port"] for each in passing_instances(load_slice(service_topic("db")), Query("db", "", environment))]


def findings(clock):
    for seconds in (4, 0):
        judge_services()
        clock.advance(seconds)
    return sorted(Finding.objects.open().values_list("kind", "host", "subject"))


def ending(kind):
    finding = Finding.objects.get(kind=kind, state="resolved")
    return finding.resolution if finding.ended_deliberately else f"news: {finding.resolution}"


def test_it_reads_beside_the_hosts_and_is_no_member(token):
    report_in_full(make_agent("web-1"), service_report("db", token, port=1))
    register_external("rds", Service={**DB, "Tags": ["main"]}, NodeMeta={"kind": "rds"})
    register_external("Zed", Service={**DB, "Port": 2}, Check=check("critical", service=""))

    assert instances() == [("rds", 5432), ("web-1", 1), ("Zed", 2)]
    assert instances(passing="", near="_agent") == [("web-1", 1), ("rds", 5432)]
    assert instances(near="zed")[0] == ("Zed", 2)
    assert instances(**{"node-meta": "kind:rds"}) == instances(tag="main") == [("rds", 5432)]
    assert read("catalog/services") == {"db": ["main"]}
    assert [each["Node"] for each in read("catalog/nodes")] == ["rds", "web-1", "Zed"]
    assert [each["Name"] for each in read("agent/members")] == ["web-1"]
    assert read("agent/members", wan="1") == []
    assert [each["ID"] for each in read("catalog/node-services/RDS")["Services"]] == ["db"]


def test_a_repeat_wakes_nobody_and_a_change_wakes_only_its_readers():
    register_external("rds", Service={"Service": "other"})
    register_external("rds", Service=DB, Check=check("passing"))
    index, entries = current_index(), AuditEntry.objects.count()

    register_external("rds", Service=DB, Check=check("passing"))
    assert (current_index(), AuditEntry.objects.count()) == (index, entries)

    register_external("rds", Check={**check("passing"), "Output": "new"})
    assert changed_since(index).keys() == {"catalog/checks", "catalog/node/rds", "catalog/service/db"}
    assert AuditEntry.objects.count() == entries

    register_external("rds", Address="192.0.2.11")
    assert "catalog/service/other" in changed_since(index)
    assert AuditEntry.objects.first().detail == {"address": {"from": "192.0.2.10", "to": "192.0.2.11"}}


def test_a_definition_reads_back_as_from_consul_and_is_kept_secret(api, console):
    sent = {"HTTP": "http://rds/", "Header": {"Authorization": ["hunter2"]}, "Interval": "90s", "Timeout": "0s"}
    register_external("rds", Service=DB, Check={**check("passing"), "Definition": sent | {"TLSSkipVerify": False}})

    (listed,) = read("health/checks/db")
    assert listed["Definition"] == {"HTTP": "http://rds/", "Header": sent["Header"], "Interval": "1m30s"}
    assert listed["Type"] == "http"
    shown = [api.get(f"/api/v1/{path}/").text for path in ("external-nodes", "audit")]
    assert "hunter2" not in "".join([*shown, console.get("/external-nodes/rds/").text, as_stored(ExternalCheck)])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"Node": "a b"}, "Node must be up to 253 letters"),
        ({"Address": ""}, "Address is required, unless SkipNodeUpdate"),
        ({"ID": "7"}, "ID must be a UUID"),
        ({"ID": "11111111-1111-1111-1111-111111111111"}, "belongs to another external node"),
        ({"Datacenter": "dc2"}, "No path to datacenter"),
        ({"Service": {"Name": "db"}}, "Service.Service is required"),
        ({"Service": {**DB, "Kind": "connect-proxy"}}, "Kind is not supported"),
        ({"Service": DB, "Check": check("passing", "serfHealth")}, "says that an agent is alive"),
        ({"Service": DB, "Check": check("passing", service="other")}, 'Unknown service "other"'),
        ({"Service": DB, "Check": {**check("passing"), "Node": "other"}}, "must be the node that is registered"),
        ({"Service": DB, "Checks": [check("passing", f"c{each}") for each in range(65)]}, "at most 64 checks"),
        ({"Servce": DB}, 'did you mean "Service"'),
    ],
)
def test_a_bad_registration_is_refused_whole(body, message):
    register_external("first", ID="11111111-1111-1111-1111-111111111111")

    with pytest.raises((BadInput, Refusal), match=message):
        register_external("rds", **body)

    assert [node.name for node in ExternalNode.objects.all()] == ["first"]


def test_a_services_token_writes_its_service_and_nothing_else_on_the_node():
    register_external("rds", Service={"Service": "other"}, Checks=[check("critical", "disk", "")])
    own = make_token(writing_to("db"))

    assert register_external("rds", own).registered_by == SYSTEM.name
    register_external("rds", own, Service=DB, Check=check("passing"))
    register_external("rds", own, Address="192.0.2.99", SkipNodeUpdate=True, Service=DB)
    for body in (
        {"Address": "192.0.2.99"},
        {"Node": "new", "SkipNodeUpdate": True},
        {"Service": {**DB, "ID": "other"}},
        {"Check": check("passing", "disk", "")},
        {"Check": check("passing", "disk")},
        {"Check": check("passing", service="other")},
    ):
        with pytest.raises(Forbidden, match="Permission denied"):
            register_external("rds", own, **body)
    for named in ({}, {"ServiceID": "other"}, {"CheckID": "disk"}):
        with pytest.raises(Forbidden, match="Permission denied"):
            deregister("rds", own, **named)

    deregister("rds", own, ServiceID="db")
    node = read("catalog/node/rds")
    assert (node["Node"]["Address"], list(node["Services"])) == ("192.0.2.10", ["other"])
    assert [each["CheckID"] for each in read("health/node/rds")] == ["disk"]


def test_a_host_with_an_agent_refuses_it_until_it_is_retired(token):
    host = make_agent("web-1").host
    Alias.objects.create(host=host, name="www")

    for name in ("WEB-1", "www"):
        with pytest.raises(Forbidden, match="the host web-1 has an agent"):
            register_external(name, token)
        with pytest.raises(Forbidden, match="the host web-1 has an agent"):
            deregister(name, token)

    retire_host(host, actor=SYSTEM)
    register_external("web-1", token, Service=DB)
    assert instances() == [("web-1", 5432)]


@pytest.mark.parametrize("is_watched", [False, True])
def test_an_agent_takes_its_node_over_with_no_gap(token, clock, console, is_watched):
    if is_watched:
        watched.attach(Agent.Kind.CONSUL, "web-1")
    register_external("Web-1", Service=DB, Check=check("passing"))
    assert "/external-nodes/Web-1/" in console.get("/hosts/web-1/", follow=True).text

    agent = make_agent("web-1")
    assert (findings(clock), instances(), len(read("catalog/nodes"))) == ([], [("Web-1", 5432)], 1)

    report_in_full(agent, service_report("db", token, port=1, id="db-1"))
    assert (instances(), findings(clock), ExternalNode.objects.count()) == ([("web-1", 1)], [], 0)
    assert AuditEntry.objects.get(action="external-node.take-over").host == "web-1"


@pytest.mark.parametrize("end", ["registered", "removed", "retired"])
def test_a_service_that_the_agent_lacks_is_stranded(token, clock, api, end):
    register_external("web-1", Service=DB)
    agent, index = make_agent("web-1"), current_index()

    report_in_full(agent)
    assert (instances(), read("catalog/services")) == ([], {})
    assert {"catalog/services", "catalog/service/db"} <= changed_since(index).keys()
    assert findings(clock) == [("service.stranded", "web-1", "db")]
    assert api.get("/api/v1/external-nodes/web-1/").json()["status"] == "unlisted"

    if end == "registered":
        report_in_full(agent, service_report("db", token), seq=2)
    elif end == "removed":
        deregister("web-1", token)
    else:
        retire_host(agent.host, actor=SYSTEM)
    assert (findings(clock), ExternalNode.objects.count()) == ([], 0)
    assert (ending("service.stranded") == "news: ") == (end == "registered")


def test_a_critical_check_is_a_finding_and_no_registration_is_a_cure(clock):
    register_external("rds", Service=DB, Check={"CheckID": "up", "ServiceID": "db"})
    assert findings(clock) == [("check.failing", "rds", "db"), ("service.down", "", "db")]
    assert len(set(Finding.objects.values_list("group", flat=True))) == 1

    register_external("rds", Check=check("passing"))
    assert findings(clock) == []
    assert all("Trimtab does not check" in ending(kind) for kind in ("check.failing", "service.down"))


def test_removing_or_maintaining_a_critical_node_says_so(token, clock):
    register_external("rds", Service=DB, Check=check("critical", service=""))
    assert findings(clock) == [("check.failing", "rds", "up"), ("service.down", "", "db")]

    register_external("rds", Check=check("critical", "_node_maintenance", ""))
    assert (findings(clock), ending("check.failing")) == ([], "It is in maintenance.")

    deregister("rds", token, CheckID="_node_maintenance")
    assert len(findings(clock)) == 2
    deregister("rds", token)
    assert (findings(clock), ending("check.failing")) == ([], "It has left the catalog.")
    assert "Nothing serves it still" in ending("service.down")


def test_a_service_is_down_only_when_discovery_has_no_instance_to_give(token, clock):
    report_in_full(make_agent("web-1"), service_report("db", token, "critical"))
    register_external("rds", Service=DB)
    assert findings(clock) == [("check.failing", "web-1", "db")]

    register_external("rds", Check=check("critical"))
    assert ("service.down", "", "db") in findings(clock)
    down = Finding.objects.get(kind="service.down")
    assert ("All 2 instances are critical" in down.cause, down.spans) == (True, ["rds", "web-1"])


def test_templates_get_it_only_from_a_token_that_may_deploy_there(token):
    Environment.objects.create(name="prod")
    deployer, in_prod = make_token(ALL, deploys=["prod"]), {"NodeMeta": {"environment": "prod"}}

    register_external("rds", token, Service=DB, **in_prod)
    assert given() == []
    register_external("rds", deployer, Service=DB, **in_prod)
    assert (given(), given("default")) == ([5432], [])
    register_external("rds", token, Service=DB, Check=check("passing"), **in_prod)
    assert given() == [5432]

    for change in ({"Service": {**DB, "Port": 1}}, {"Address": "192.0.2.66"}):
        register_external("rds", deployer, Service=DB, **in_prod)
        register_external("rds", token, **change, **in_prod)
        assert given() == []

    register_external("plain", Service={**DB, "Port": 2})
    assert given("default") == [2]


def deployer_to(environment):
    Environment.objects.get_or_create(name=environment)
    return make_token(ALL, deploys=[environment])


def test_registering_a_service_vouches_for_no_address_that_another_gave_its_node(token):
    deployer, in_prod = deployer_to("prod"), {"NodeMeta": {"environment": "prod"}}
    register_external("rds", deployer, Service=DB, **in_prod)
    register_external("rds", token, Address="192.0.2.66", **in_prod)

    register_external("rds", deployer, Service=DB, SkipNodeUpdate=True)  # as Terraform's consul_service does
    assert given() == []

    index = current_index()
    register_external("rds", deployer, Address="192.0.2.66", **in_prod)
    assert (given(), "catalog/service/db" in changed_since(index)) == ([5432], True)


def test_a_service_does_not_follow_its_node_into_another_environments_templates():
    prod, dev = deployer_to("prod"), deployer_to("dev")
    register_external("rds", prod, Service=DB, NodeMeta={"environment": "prod"})

    register_external("rds", dev, Service={**DB, "ID": "planted", "Port": 1}, NodeMeta={"environment": "dev"})
    assert (given("prod"), given("dev")) == ([], [1])

    register_external("rds", prod, NodeMeta={"environment": "prod"})
    assert (given("prod"), given("dev")) == ([5432], [])


@pytest.mark.parametrize("name", ["RDS", "watched"])
def test_a_join_token_takes_no_node_from_another_environment(name):
    register_external("rds", deployer_to("prod"), Service=DB, NodeMeta={"environment": "prod"})
    if name == "watched":
        Alias.objects.create(host=watched.attach(Agent.Kind.CONSUL, name).host, name="rds")

    for environment in ("dev", None):
        with pytest.raises(TurnedAway, match="rds belongs to an external node of prod"):
            make_agent(name, environment)
    assert (given(), Agent.objects.own().count()) == ([5432], 0)

    report_in_full(make_agent(name, "prod"))
    assert ExternalNode.objects.get().host.name == name


def test_only_a_node_that_was_deployed_to_an_environment_keeps_a_host_out(token):
    Environment.objects.create(name="prod")
    register_external("squatted", token, NodeMeta={"environment": "prod"})
    register_external("imported", NodeMeta={"environment": "no-such"})
    register_external("plain")

    for name in ("squatted", "imported", "plain"):
        report_in_full(make_agent(name, "dev"))

    assert (Host.objects.count(), ExternalNode.objects.count()) == (3, 0)


def test_nothing_calls_it_passing(api, console):
    service = {**DB, "Ports": [{"Name": "sql", "Port": 5432, "Default": True}], "Port": 0}
    register_external("rds", Service=service | {"TaggedAddresses": {"wan": {"Address": "w", "Port": 1}}})
    register_external("rds", Check=check("passing"))

    (node,) = api.get("/api/v1/external-nodes/?service=DB&q=db").json()["results"]
    (service,) = node["services"]
    assert (node["status"], service["status"]) == ("unchecked", "unchecked")
    assert service["checks"][0]["registered_status"] == "passing"
    assert service["ports"] == [{"name": "sql", "port": 5432, "default": True}]
    assert service["tagged_addresses"] == {"wan": {"address": "w", "port": 1}}
    for path in ("/external-nodes/", "/external-nodes/rds/", "/search/?q=rds"):
        page = console.get(path).text
        assert (">unchecked<" in page, "badge good" in page.partition("<main")[2]) == (True, False), path
