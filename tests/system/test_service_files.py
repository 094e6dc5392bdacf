"""Services in files have no caller to refuse, so what goes wrong with them is a finding."""

import pytest

from tests.support.waiting import until


def test_a_refused_file_is_a_zombie_that_names_the_file_and_the_right(server, agent, name, target):
    check = {"http": target.url, "interval": "1s"}
    path = agent.write_file(name, check=check)
    agent.write_file("neighbour", server.token("neighbour"))
    agent.reload()

    finding = server.finding("service.zombie", host=agent.name)

    assert (finding["subject"], finding["severity"]) == (name, "critical")
    assert finding["cause"] == (
        f'"{name}" from {path} is not in the catalog: it has no token, and needs service:write on "{name}".'
    )
    assert server.api("GET", f"hosts/{agent.name}/")["status"] == "degraded"
    assert server.listed(name) == []
    until(lambda: agent.sync_states() == {name: "zombie", "neighbour": "in_sync"})
    assert finding["cause"] in agent.status()
    assert target.paths == []

    agent.write_file(name, server.token(name), check=check)
    agent.reload()

    until(lambda: server.passing(name) == [name])
    assert server.api("GET", f"findings/{finding['id']}/")["state"] == "resolved"


def test_a_file_that_is_added_changed_or_removed_is_taken_up_with_no_signal(server, agent, name):
    token = server.token(name)
    for port in (80, 81):
        path = agent.write_file(name, token, port=port)
        until(lambda port=port: [each["ServicePort"] for each in server.read(f"catalog/service/{name}")] == [port])

    path.unlink()

    until(lambda: server.listed(name) == [])


def test_approving_a_zombie_lists_it_and_starts_its_check(server, name, target):
    agent = server.new_agent()
    agent.write_file(name, check={"tcp": target.address, "interval": "1s"})
    agent.start()

    server.press(server.finding("service.zombie", host=agent.name), "Approve")

    until(lambda: server.passing(name) == [name])
    assert agent.register(name, None, ID="by-api").status_code == 403


@pytest.mark.both_stacks
def test_widening_a_policy_cures_a_zombie_with_no_reload(server, agent, name):
    token = server.token("other")
    agent.write_file(name, token)
    agent.reload()
    assert token.policy in server.finding("service.zombie", host=agent.name)["remedy"]

    server.api("PATCH", f"policies/{token.policy}/", {"rules": f'service "{name}" {{ policy = "write" }}'})

    until(lambda: server.passing(name) == [name] and agent.sync_states() == {name: "in_sync"})


def test_files_can_have_a_token_of_their_own(server, name):
    agent = server.new_agent(env={"TRIMTAB_SERVICE_TOKEN": server.token(name).secret})
    (agent.config / "web.hcl").write_bytes(f'\ufeffservice {{\r\n  name = "{name}"\r\n  port = 80\r\n}}\r\n'.encode())
    agent.start()

    until(lambda: server.passing(name) == [name])
    assert agent.register(name, None, ID="by-api").status_code == 403


@pytest.mark.both_stacks
def test_a_file_that_breaks_keeps_its_service_and_says_so_until_sync_now(server, agent, name):
    token = server.token(name)
    path = agent.write_file(name, token, port=80)
    agent.reload()
    until(lambda: server.passing(name) == [name])

    path.write_text('{"service": {\n  "name": "x",\n  "port": }}')
    agent.reload()

    finding = server.finding("service.stale", host=agent.name)
    assert finding["subject"] == name
    assert str(path) in finding["cause"]
    assert "line 3" in finding["cause"]
    assert server.passing(name) == [name]

    agent.write_file(name, token, port=81)
    server.press(finding, "Sync now")

    server.wait_until_clear(host=agent.name)
    assert server.read(f"catalog/service/{name}")[0]["ServicePort"] == 81


def test_a_file_that_never_loaded_is_a_zombie_with_its_line(server, agent):
    path = agent.config / "api.hcl"
    path.write_text('service {\n  name = "api"\n  port = 70000\n}\n')
    agent.reload()

    finding = server.finding("service.zombie", host=agent.name)
    assert finding["subject"] == str(path)
    assert "line 3: service.port must be a whole number from 0 to 65535" in finding["cause"]

    path.unlink()
    agent.reload()
    server.wait_until_clear(host=agent.name)


def test_the_api_cannot_replace_or_remove_what_a_file_defines(server, agent, name):
    path = agent.write_file(name, server.token(name))
    agent.reload()
    until(lambda: server.listed(name))

    for response in (agent.register(name), agent.deregister(name)):
        assert (response.status_code, str(path) in response.text) == (409, True)


def test_a_truncated_file_leaves_its_service_listed_and_stale(server, agent, name):
    path = agent.write_file(name, server.token(name))
    agent.reload()
    until(lambda: server.listed(name))

    path.write_text("")
    agent.reload()

    assert "has become empty" in server.finding("service.stale", host=agent.name)["cause"]
    assert server.listed(name) == [name]
