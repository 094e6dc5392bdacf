"""Joining, clashing, taking over, revoking and retiring."""

import json
import shutil

import pytest

from tests.support.fleet import unique
from tests.support.waiting import until


def agent_id(agent):
    return until(lambda: json.loads(agent.status("--json") or "{}").get("agent_id"))


def test_a_join_token_pins_the_environment_and_works_once(server):
    secret = server.join_secret(environment="staging", labels={"tier": "front"})
    agent = server.agent(join=secret, name=unique("web.example.org"))

    host = server.api("GET", f"hosts/{agent.name}/")
    assert (host["environment"], host["labels"], host["status"]) == ("staging", {"tier": "front"}, "healthy")
    assert [(each["host"], each["kind"]) for each in server.rows("agents")] == [(agent.name, "trimtab")]
    assert "The join token is used up" in server.new_agent(join=secret).refusal()
    assert "has not joined" in server.new_agent(join="").refusal()


@pytest.mark.both_stacks
def test_a_second_machine_with_the_same_name_is_refused_until_a_takeover(server, agent, name):
    agent.add(name, ID="old")
    second = server.new_agent(name=agent.name)
    second.write_file(name, server.token(name), id="new")
    second.start(connected=False)

    finding = server.finding("agent.conflict", host=agent.name)

    response = second.register(name, ID="other")
    assert response.status_code == 503
    for each in (agent, second):
        assert agent_id(each) in response.text
        assert agent_id(each) in str(finding["evidence"])
    assert server.passing(name) == ["old"]

    server.press(finding, "Approve takeover")

    until(lambda: server.passing(name) == ["new"])
    assert agent.process.wait() != 0
    assert "take the host over" in agent.process.output()
    server.wait_until_clear(host=agent.name)


def test_a_wiped_agent_leaves_no_orphans_once_it_has_taken_over(server, agent, name):
    agent.add(name)
    agent.process.kill()
    wiped = server.new_agent(name=agent.name).start(connected=False)

    server.press(server.finding("agent.conflict", host=agent.name), "Approve takeover")

    until(lambda: server.listed(name) == [])
    assert wiped.services() == {}
    server.wait_until_clear(host=agent.name)


def test_a_cloned_data_folder_never_displaces_the_running_agent(server, agent, name):
    agent.add(name, ID="shared")
    clone = server.new_agent(name=agent.name, join="")
    shutil.copytree(agent.data, clone.data)
    agent.add(name, ID="since")
    clone.start(connected=False)

    finding = server.finding("agent.conflict", host=agent.name)

    assert "a copy of the agent's data folder" in finding["cause"]
    assert clone.register(name, ID="by-clone").status_code == 503
    agent.add(name, ID="still")
    assert server.passing(name) == ["shared", "since", "still"]

    server.press(finding, "Approve takeover")
    assert agent.process.wait() != 0
    until(lambda: server.passing(name) == ["shared"])
    server.wait_until_clear(host=agent.name)


def test_a_cloned_folder_under_another_name_or_a_shared_one_does_not_start(server, agent):
    clone = server.new_agent()
    shutil.copytree(agent.data, clone.data)
    assert f"belongs to the host {agent.name}" in clone.refusal()
    assert "Another agent is running" in server.new_agent("--data", agent.data).refusal()


@pytest.mark.both_stacks
def test_a_revoked_hosts_services_are_orphans_until_it_is_retired(server, agent, name):
    agent.add(name)

    server.api("POST", f"hosts/{agent.name}/revoke/")

    assert agent.process.wait() != 0
    assert "This agent is revoked" in agent.status()
    finding = server.finding("service.orphan", host=agent.name)
    assert (server.listed(name), server.passing(name)) == ([name], [])

    server.press(finding, "Retire host")
    until(lambda: server.listed(name) == [])
    server.wait_until_clear(host=agent.name)
    assert "This agent is revoked" in agent.refusal()

    agent.process.command += ["--join", server.join_secret()]
    agent.start()
    until(lambda: server.passing(name) == [name])
