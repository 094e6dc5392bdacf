"""Registering through an agent's API: 200 means that the catalog has it, and anything else changes nothing."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.fleet import READ_ALL, unique
from tests.support.waiting import until


@pytest.mark.both_stacks
def test_a_registration_is_in_the_catalog_when_the_agent_answers(server, agent, name):
    for port in range(8000, 8010):
        agent.add(name, Port=port)
        for source in (server, agent):
            assert [entry["ServicePort"] for entry in source.read(f"catalog/service/{name}")] == [port]
    (service,) = server.rows("services", host=agent.name)
    assert (service["id"], service["status"], service["sync"]) == (name, "passing", "in_sync")


def test_no_token_or_a_weak_one_is_refused_and_its_check_never_runs(server, name, target, tmp_path):
    agent = server.agent("--enable-script-checks")
    trace = tmp_path / "ran"
    checks = [{"HTTP": f"{target.url}/refused", "Interval": "1s"}, {"Args": ["touch", str(trace)], "Interval": "1s"}]

    for token in (None, "made-up", server.token("other"), server.token(rules=READ_ALL)):
        response = agent.register(name, token, Checks=checks)
        assert response.status_code == 403
        assert f'service:write on "{name}"' in response.text

    agent.add("witness", Check={"HTTP": f"{target.url}/witness", "Interval": "1s"})
    until(lambda: len(target.paths) >= 3)
    assert set(target.paths) == {"/witness"}
    assert not trace.exists()
    assert list(agent.services()) == ["witness"]
    assert not any(name in path.read_text() for path in agent.data.glob("services.*"))
    assert server.listed(name) == []


@pytest.mark.both_stacks
def test_a_token_used_once_and_deleted_is_refused_at_its_next_registration(server, agent, name):
    token = server.token(rules=f'service_prefix "{name}" {{ policy = "write" }}')
    agent.add(name, token)
    assert name in agent.read("agent/services", token)  # the agent now has the token's rights in its copy

    server.delete(token)
    response = agent.register(f"{name}-b", token)

    assert (response.status_code, response.text[:13]) == (403, "ACL not found")
    assert list(agent.services()) == [name]


def test_a_narrowed_policy_counts_at_once(server, agent, name):
    token = server.token(name, "other")
    agent.add("other", token)
    server.api("PATCH", f"policies/{token.policy}/", {"rules": 'service "other" { policy = "write" }'})

    assert agent.register(name, token).status_code == 403
    assert list(agent.services()) == ["other"]


def test_a_failing_check_reaches_the_catalog_after_its_token_is_deleted(server, agent, name):
    token = server.token(name)
    agent.add(name, token)
    server.delete(token)
    finding = server.finding("service.unauthorized", host=agent.name)
    assert "was deleted" in finding["cause"]
    assert server.passing(name) == [name]

    assert agent.mark("fail", name, token).status_code == 200

    until(lambda: server.check_states(name) == ["critical"])
    assert server.passing(name) == []


@pytest.mark.both_stacks
def test_a_lapsed_token_can_repeat_and_remove_its_own_service_and_nothing_else(server, name):
    agent = server.agent("--enable-script-checks")
    token = server.token(name, "neighbour")
    agent.add(name, token, Port=1)
    agent.add("neighbour")
    server.delete(token)
    until(lambda: agent.call("GET", "agent/services", token).status_code == 403)

    agent.add(name, token, Port=1)
    assert agent.register(name, token, Port=2).status_code == 403
    assert server.read(f"catalog/service/{name}")[0]["ServicePort"] == 1
    check = {"Name": "more", "ServiceID": name, "TTL": "1m"}
    assert agent.call("PUT", "agent/check/register", token, json=check).status_code == 403
    assert agent.register("renamed", token, ID=name).status_code == 403
    assert agent.register(name, token, Check={"Args": ["true"], "Interval": "1s"}).status_code == 403
    assert agent.mark("fail", "neighbour", token).status_code == 403
    assert agent.deregister("neighbour", token).status_code == 403

    assert agent.deregister(name, token).status_code == 200
    until(lambda: server.listed(name) == [])
    server.wait_until_clear(host=agent.name)


def test_any_token_with_write_on_a_service_can_remove_it_and_is_audited(server, agent, name):
    first, second = server.token(name), server.token(name)
    agent.add(name, first)
    server.delete(first)

    assert agent.deregister(name, second).status_code == 200

    until(lambda: server.listed(name) == [])
    actors = {entry["action"]: entry["actor"] for entry in server.rows("audit", host=agent.name)}
    assert first.policy in actors["service.register"]
    assert second.policy in actors["service.deregister"]


@pytest.mark.both_stacks
def test_an_expired_token_is_named_as_the_cause_and_delays_no_other_service(server, agent, name):
    token = server.token(name)
    agent.add(name, token)
    soon = datetime.now(UTC) + timedelta(seconds=3)
    server.api("PATCH", f"tokens/{token.id}/", {"expires_at": soon.isoformat()})

    finding = server.finding("service.unauthorized", host=agent.name)

    assert "has expired" in finding["cause"]
    assert "expired" in agent.register(name, token, ID="second").text
    agent.add(f"{name}-new")
    assert server.passing(f"{name}-new") == [f"{name}-new"]


def test_a_service_outlives_its_token_across_an_agent_restart(server, agent, name):
    token = server.token(name)
    agent.add(name, token)
    server.delete(token)

    agent.process.stop()
    agent.start()
    agent.add("later")

    assert server.passing(name) == [name]
    server.press(server.finding("service.unauthorized", host=agent.name), "Approve")
    server.wait_until_clear(host=agent.name)


@pytest.mark.both_stacks
def test_ids_that_differ_only_in_case_are_two_services_on_both_sides(server, agent, name):
    agent.add(name, ID="api")
    agent.add(name, ID="API")

    assert sorted(agent.services()) == server.listed(name) == ["API", "api"]


def test_a_token_cannot_take_over_the_id_of_a_service_that_it_may_not_write(server, agent, name):
    agent.add(name, ID="shared")

    assert agent.register("mine", server.token("mine"), ID="shared").status_code == 403
    assert server.listed(name) == ["shared"]


def test_a_write_straight_to_the_catalog_is_refused_and_points_to_the_agent(server, agent, name):
    for source in (server, agent):
        for verb, body in (("register", {"Address": "192.0.2.1", "Service": {"Service": name}}), ("deregister", {})):
            response = source.call("PUT", f"catalog/{verb}", json={"Node": agent.name, **body})
            assert response.status_code == 403
            assert "/v1/agent/service/register" in response.text
    assert server.listed(name) == []


@pytest.mark.both_stacks
def test_parallel_registrations_each_get_their_own_verdict(server, agent, name):
    token = server.token(name)
    wanted = [(name if number % 3 else "forbidden", f"id-{number % 20}-{bool(number % 3)}") for number in range(60)]

    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(lambda each: agent.register(each[0], token, ID=each[1]).status_code, wanted))

    assert statuses == [200 if each == name else 403 for each, _ in wanted]
    assert sorted(agent.services()) == server.listed(name) == sorted({key for each, key in wanted if each == name})


@pytest.mark.both_stacks
def test_bad_input_gets_a_4xx_that_names_the_cause_and_changes_nothing(server, agent, name):
    agent.add(name, Port=80)
    before = server.call("GET", f"health/service/{name}")
    start = f'{{"Name": "{name}", '
    cases = [
        (start + '\n"Port": }', 400, "line 2"),
        (start + '"Port": 70000}', 400, "Port must be a whole number from 0 to 65535"),
        (start + '"Prot": 80}', 400, 'unknown field "Prot"'),
        (start + '"Check": {"HTTP": "http://127.0.0.1:99999/", "Interval": "1s"}}', 400, "Check.HTTP"),
        (start + '"Check": {"Args": ["true"], "Interval": "1s"}}', 400, "--enable-script-checks"),
        (start + '"Meta": ' + "[" * 100_000 + "]" * 100_000 + "}", 400, "nested more than 16"),
        (start + '"Tags": ["' + "x" * 600_000 + '"]}', 413, "512 KiB"),
        (start + '"Address": "\\u0000"}', 400, "Address"),
        ("", 400, "not valid JSON"),
    ]
    for text, status, words in cases:
        response = agent.call("PUT", "agent/service/register", content=text)
        assert (response.status_code, words in response.text) == (status, True), response.text

    after = server.call("GET", f"health/service/{name}")
    assert (after.text, after.headers["X-Consul-Index"]) == (before.text, before.headers["X-Consul-Index"])
    assert agent.services()[name]["Port"] == 80


def test_a_registration_that_cannot_be_written_to_disk_is_refused_and_leaves_the_catalog(server, agent, name):
    agent.add("kept")
    journal = agent.data / "services.journal"
    journal.unlink()
    journal.mkdir()

    response = agent.register(name)
    agent.mark("fail", "kept")

    assert (response.status_code, "cannot write" in response.text) == (507, True)
    until(lambda: server.listed(name) == [] and server.rows("services", host=agent.name)[0]["status"] == "critical")
    assert list(agent.services()) == ["kept"]
    assert f"cannot write to {agent.data}" in server.finding("agent.impaired", host=agent.name)["cause"]

    journal.rmdir()
    server.wait_until_clear(kind="agent.impaired", host=agent.name)
    agent.process.kill()
    assert [check["Status"] for check in agent.start().read("agent/checks").values()] == ["critical"]


@pytest.mark.both_stacks
def test_eviction_waits_for_an_absent_agent_and_holds_against_every_source(server, agent, name):
    token = server.token(name)
    agent.add(name, token)
    agent.process.stop()

    ruling = server.api("POST", f"services/{server.rows('services', host=agent.name)[0]['key']}/evict/")
    assert server.listed(name) == []

    agent.write_file(name, token, id="from-a-file")
    agent.start()
    until(lambda: agent.sync_states() == {"from-a-file": "evicted"})
    refused = agent.register(name.upper(), ID=unique("other"))
    assert (refused.status_code, "evicted" in refused.text) == (403, True)
    assert server.listed(name) == server.findings(host=agent.name) == []

    server.api("DELETE", f"rulings/{ruling['id']}/")
    assert server.listed(name) == ["from-a-file"]


def test_no_secret_reaches_a_log_or_the_agents_data_folder(server, agent, name):
    token = server.token(name)
    agent.http.put("/v1/agent/service/register", params={"token": token.secret}, json={"Name": name}).raise_for_status()
    agent.http.get("/v1/acl/token/self", params={"token": token.secret}).raise_for_status()
    (agent.config / "broken.hcl").write_text(f'service {{ name = "x" token = {token.secret} }}')
    agent.reload()
    finding = server.finding("service.zombie", host=agent.name)
    agent.process.stop()

    stored = "".join(path.read_text() for path in agent.data.iterdir())
    assert name in stored
    for text in (stored, server.logs(), str(finding), str(server.rows("audit"))):
        assert token.secret not in text
        assert server.admin_secret not in text
