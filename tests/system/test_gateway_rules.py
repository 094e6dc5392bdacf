"""The gateway's own routes against every kind of caller. Django's are in test_routes.py."""

import uuid
from unittest.mock import Mock

import msgspec
import pytest

from project.gateway import agent_api
from project.gateway.consul_api import ConsulApi
from tests.support.fleet import READ_ALL, unique
from trimtab_agent.shared import consul_reads, wire
from trimtab_agent.shared.credentials import split_join_secret

# Calls that want the agent's session are refused to its credential alone, which a run's process also holds.
AGENT_RULES = {
    **{call: {"agent", "agent in session"} for call in ("hello", "assignment", "catalog", "render", "run")},
    **{call: {"agent in session"} for call in ("heartbeat", "sync", "poll", "config", "hypervisor", "console")},
    **{call: {"agent in session"} for call in ("consul", "drift", "goodbye")},
}
DOWNLOAD_RULES = {"file/": {"agent", "agent in session"}, "image/": {"agent in session"}}
OPEN_CALLS = {("GET", "ca"), ("POST", "enrol")}  # a join token goes in the body
OPEN_READS = {"status/leader", "status/peers", "catalog/datacenters"}
READ_RULES = {
    **dict.fromkeys(("agent/members", "catalog/nodes", "catalog/services"), ""),
    **dict.fromkeys(("catalog/service/", "health/service/", "health/checks/"), "{service}"),
    **dict.fromkeys(("catalog/node/", "catalog/node-services/", "health/node/"), "{host}"),
    "health/state/": "any",
}


def test_each_route_has_a_rule():
    api = agent_api.AgentApi(Mock(), Mock(), Mock(), Mock(), Mock())

    assert api._routes.keys() == {("POST", call) for call in AGENT_RULES} | {("GET", call) for call in DOWNLOAD_RULES}
    assert api._open_calls.keys() == OPEN_CALLS
    assert ConsulApi(Mock(), Mock(), Mock(), [])._constants.keys() == OPEN_READS
    assert consul_reads._ROUTES.keys() == READ_RULES.keys()


def enrol(server, join_key):
    message = wire.Enrol(join_key, uuid.uuid4(), "secret", unique("host"), "machine", "")
    return server.http.post(wire.PREFIX + "enrol", content=msgspec.json.encode(message)), f"{message.agent_id}:secret"


@pytest.fixture
def secrets(server):
    tenant = server.api("POST", "tenants/", {"name": unique("tenant")})["name"]
    tokens = {role: {"role": role} for role in ("viewer", "operator", "admin")}
    tokens |= {"member": {"tenant": tenant}, "deployer": {"deploys": ["default"]}}
    tokens |= {job: {"puppet": job} for job in ("reports", "enc")}
    made = {name: server.api("POST", "tokens/", fields)["secret"] for name, fields in tokens.items()}
    made |= {
        "reader": server.token(rules=READ_ALL).secret,
        "join token": split_join_secret(server.join_secret())[0],
        "anonymous": "",
    }
    return made | {"agent": enrol(server, split_join_secret(server.join_secret())[0])[1]}


def bearing(secret):
    return {"Authorization": f"Bearer {secret}"} if secret else {}


def test_only_an_agent_speaks_the_agents_protocol_and_only_a_join_token_enrols(server, secrets):
    callers = {name: bearing(secret) for name, secret in secrets.items()}
    callers["agent in session"] = callers["agent"] | {wire.SESSION_HEADER: "one"}
    hello = msgspec.json.encode(wire.Hello("one", 1, "machine", "place", "", "1"))
    server.http.post(wire.PREFIX + "hello", content=hello, headers=callers["agent"]).raise_for_status()

    def answers(method, call):
        return {name: server.http.request(method, wire.PREFIX + call, headers=each) for name, each in callers.items()}

    for call, agents in DOWNLOAD_RULES.items():
        statuses = {name: each.status_code for name, each in answers("GET", call + "0" * 64).items()}
        assert {name for name, status in statuses.items() if status not in (401, 409)} == agents
        assert {statuses[name] for name in agents} == {403}  # no order or catalog of this host names it
    for call, agents in AGENT_RULES.items():
        statuses = {name: each.status_code for name, each in answers("POST", call).items()}
        assert {name for name, status in statuses.items() if status not in (401, 409)} == agents, call
        assert {statuses[name] for name in agents} <= {200, 400}, call  # the body is empty
    assert [name for name, secret in secrets.items() if enrol(server, secret)[0].is_success] == ["join token"]


def test_only_a_policy_shows_the_catalog_or_writes_it(server, agent, name, secrets):
    agent.add(name)

    for route, argument in READ_RULES.items():
        path = route + argument.format(service=name, host=agent.name)
        answers = {caller: server.call("GET", path, secret) for caller, secret in secrets.items()}
        shown = {caller for caller, each in answers.items() if name in each.text or agent.name in each.text}
        assert (shown, {each.status_code for each in answers.values()}) == ({"reader"}, {200, 403}), route
    secrets["writer"] = server.token(rules='node_prefix "" { policy = "write" }').secret
    for path in ("catalog/register", "catalog/deregister"):
        for node, allowed in ((agent.name, set()), (name, {"writer"})):
            body = {"Node": node, "Address": "192.0.2.1"}
            got = {caller: server.call("PUT", path, each, json=body).status_code for caller, each in secrets.items()}
            assert got == {caller: 200 if caller in allowed else 403 for caller in secrets}, (path, node)
