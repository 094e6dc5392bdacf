import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fleet import READ_ALL
from tests.support.programs import command_line, free_port
from tests.support.waiting import until


@pytest.mark.both_stacks
def test_an_http_check_follows_its_target_and_leaves_a_history(server, agent, name, target):
    agent.add(name, Check={"HTTP": f"http://user:hunter2@{target.address}/up?key=hunter2", "Interval": "1s"})
    for code, status in ((200, "passing"), (429, "warning"), (500, "critical")):
        target.status, target.text = code, b"nul \0 and \xff"
        until(lambda status=status: server.check_states(name) == [status])

    history = server.rows("check-changes", service_id=name)
    assert [change["status"] for change in history] == ["critical", "warning", "passing", "critical"]
    assert history[0]["output"] == f"HTTP GET {target.url}/up: 500 Internal Server Error\nnul \ufffd and \ufffd"


@pytest.mark.both_stacks
def test_a_tcp_check_says_why_it_fails(server, agent, name):
    address = f"127.0.0.1:{free_port()}"
    agent.add(name, Check={"TCP": address, "Interval": "1s", "Status": "passing"})

    failing, down = server.finding("check.failing", host=agent.name), server.finding("service.down", subject=name)

    assert f"TCP connect {address}: Connection refused" in failing["cause"]
    assert failing["group"] == down["group"]

    agent.call("PUT", f"agent/service/maintenance/{name}?enable=true&reason=patching").raise_for_status()
    server.wait_until_clear(subject=name)
    assert server.passing(name) == []


def test_a_ttl_runs_out_even_across_a_restart(server, agent, name):
    agent.add(name, Check={"TTL": "2s", "Status": "passing"})
    agent.process.kill()
    agent.start()

    until(lambda: server.check_states(name) == ["critical"])
    assert "TTL expired" in server.read(f"health/checks/{name}")[0]["Output"]


def test_what_passed_before_a_long_stop_does_not_pass_until_it_is_probed_again(server, name, tmp_path):
    agent, hang = server.agent("--enable-script-checks"), tmp_path / "hang"
    agent.add(name, Check={"Args": ["sh", "-c", f"while test -e {hang}; do sleep 0.1; done"], "Interval": "1h"})
    until(lambda: server.passing(name) == [name])
    agent.process.stop()
    hang.touch()
    (agent.data / "pulse").write_text("-3600")

    agent.start()
    until(lambda: server.check_states(name) == ["warning"])

    hang.unlink()
    until(lambda: server.passing(name) == [name])


def test_with_local_script_checks_only_a_file_may_run_a_command(server, name):
    check = {"Args": ["true"], "Interval": "1s"}
    agent = server.agent("--enable-script-checks")
    agent.add(name, Check=check)
    until(lambda: server.passing(name) == [name])
    agent.process.stop()
    command = agent.process.command
    command[command.index("--enable-script-checks")] = "--enable-local-script-checks"
    agent.write_file(f"{name}-file", server.token(f"{name}-file"), check=check)

    agent.start()

    until(lambda: (server.check_states(name), server.check_states(f"{name}-file")) == (["critical"], ["passing"]))
    assert agent.register(f"{name}-new", Check=check).status_code == 400


def test_script_checks_run_when_switched_on_and_a_hung_one_is_ended(server, name, tmp_path):
    agent = server.agent("--enable-script-checks", env={"TRIMTAB_SERVICE_TOKEN": "private"})
    pids = tmp_path / "pids"
    scripts = ['echo "[$TRIMTAB_SERVICE_TOKEN]"', "exit 1", f"sleep 300 & echo $! >> {pids}; wait"]
    agent.add(
        name, Check=None, Checks=[{"Args": ["sh", "-c", each], "Interval": "1h", "Timeout": "3s"} for each in scripts]
    )

    def results():
        return [(check["Status"], check["Output"]) for check in server.read(f"health/checks/{name}")]

    until(lambda: results() == [("passing", "[]\n"), ("warning", ""), ("critical", "Run sh: no answer within 3 s")])
    until(lambda: not command_line(int(pids.read_text())), "the script's child to end")


@pytest.mark.both_stacks
def test_a_node_check_needs_node_write_and_counts_for_every_service(server, agent, name):
    agent.add(name)
    check = {"Name": "disk", "TTL": "1h"}
    assert agent.call("PUT", "agent/check/register", server.token(name), json=check).status_code == 403

    agent.call("PUT", "agent/check/register", json=check).raise_for_status()
    assert server.passing(name) == []

    agent.call("PUT", "agent/check/deregister/disk").raise_for_status()
    until(lambda: server.passing(name) == [name])


@pytest.mark.both_stacks
def test_a_blocking_read_on_another_agent_or_the_server_wakes_on_a_change(server, agent, name):
    agent.add(name)
    other = server.agent()
    index = server.call("GET", f"health/service/{name}").headers["X-Consul-Index"]
    assert other.passing(name) == [name]
    assert other.listed("İ" * 250) == []  # twice as long in lower case

    with ThreadPoolExecutor() as pool:
        path = f"health/service/{name}?passing&index={index}&wait=30s"
        parked = [pool.submit(source.call, "GET", path) for source in (server, other)]
        agent.add(f"{name}-unrelated")
        agent.mark("fail", name)
        for response in (each.result() for each in parked):
            assert response.json() == []
            assert int(response.headers["X-Consul-Index"]) > int(index)


@pytest.mark.both_stacks
def test_reads_show_only_what_the_token_may_see_and_the_agent_is_sent_no_more(server, agent, name):
    agent.add(name, Meta={"note": "for-readers-only"})
    other = server.agent()
    blind, reader = server.token(name), server.token(rules=READ_ALL)

    for source in (server, other):
        assert source.read(f"health/service/{name}", blind) == source.read(f"health/service/{name}", None) == []
        assert source.read("catalog/services", blind) == {name: []}
    other.process.stop()
    assert "for-readers-only" not in (other.data / "catalog.json").read_text()

    other.start()
    until(lambda: other.read(f"health/service/{name}", reader))
    server.delete(reader)
    assert server.call("GET", f"health/service/{name}", reader).status_code == 403
    until(lambda: other.call("GET", f"health/service/{name}", reader).status_code == 403)


@pytest.mark.both_stacks
def test_acl_calls_work_through_an_agent_and_a_tokens_use_is_noted(server, agent, name):
    policy = agent.call("PUT", "acl/policy", json={"Name": name, "Rules": f'service "{name}" {{ policy = "write" }}'})
    token = agent.call("PUT", "acl/token", json={"Policies": [{"ID": policy.json()["ID"]}]}).json()
    assert server.api("GET", f"tokens/{token['AccessorID']}/")["last_used_at"] is None

    agent.add(name, token["SecretID"])

    until(lambda: server.api("GET", f"tokens/{token['AccessorID']}/")["last_used_at"])


@pytest.mark.both_stacks
def test_the_server_refuses_what_it_cannot_take_before_django_sees_it(server):
    assert server.http.get("/api/v1/hosts/a%00b/").status_code == 400
    assert server.http.post("/api/v1/policies/", content=b" " * 600_000).status_code == 413
    assert server.call("GET", "health/service/web?filter=x").status_code == 400
    assert server.call("GET", "event/list").status_code == 501
    response = server.http.post("/agent/v1/enrol", json={"name": 7})
    assert (response.status_code, "$.name" in response.json()["message"]) == (400, True)
    assert server.http.post("/agent/v1/sync", json={"seq": 1}, headers=server.as_admin).status_code == 401


def test_more_checks_than_open_files_all_pass_and_a_lack_of_files_is_the_agents_own(server, name, target):
    agent, token = server.agent(), server.token(name)
    resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (48, 1024))
    checks = [{"tcp": target.address, "interval": "2s"}] * 64
    agent.write_file(name, token, checks=checks)
    agent.reload()
    until(lambda: server.passing(name) == [name])

    resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (3, 1024))
    until(lambda: agent.process.output().count("cannot open another file") > 1, "the disk and the checks to suffer")
    resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))  # or it may not reach the server
    until(lambda: server.rows("findings", kind="agent.impaired", host=agent.name, subject="open files"))

    changes = server.rows("check-changes", service_id=name, page_size=1000)
    assert [each for each in changes if each["status"] == "critical" and each["output"]] == []
