"""Environments from end to end: `trimtab env push`, a real server, and real agents that write real files."""

import hashlib
import json
import subprocess

import pytest

from tests.support.fleet import AGENT, TRIMTAB, unique
from tests.support.waiting import until

PLUGIN = "import pathlib\ndef facts():\n    pathlib.Path({mark!r}).touch()\n    return {facts!r}\n"


@pytest.fixture
def push(server, tmp_path):
    def push(environment, resources, *arguments, groups=(), files=None, status=0):
        folder = tmp_path / unique("revision")
        manifest = json.dumps({"resources": resources, "groups": list(groups)}, indent=1, default=str)
        for path, text in {"site.yaml": manifest, **(files or {})}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        client = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.admin_secret}
        command = [TRIMTAB, "env", "push", environment, folder, *arguments]
        done = subprocess.run(command, env=client, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return push


def configured(server, *arguments, **options):
    agent = server.agent("--configure", "--allow-plain-http", *arguments, **options)
    until(lambda: configuration(server, agent)["managed"], "the agent to say that it configures")
    return agent


def configuration(server, agent):
    return server.api("GET", f"hosts/{agent.name}/configuration/")


def run_number(server, agent, number):
    until(lambda: len(server.rows("runs", host=agent.name)) >= number, f"run {number}")
    return server.api("GET", f"runs/{server.rows('runs', host=agent.name)[-number]['id']}/")


@pytest.mark.both_stacks
def test_a_host_is_held_to_its_environment_and_drift_is_told_from_intent(server, push, tmp_path, name):
    environment, motd, secret, mark = unique("prod"), tmp_path / "motd", tmp_path / "secret", tmp_path / "mark"
    resources = [
        {"type": "file", "path": motd, "template": "motd"},
        {"type": "file", "path": secret, "content": "hunter2", "sensitive": True},
        {"type": "catalog_service", "name": name, "port": 80},
    ]
    files = {
        "files/motd": "{{ facts.rack }} {{ labels.tier }}\n",
        "plugins/rack.py": PLUGIN.format(mark=str(mark), facts={"rack": 7}),
    }
    plain = server.agent(environment=environment)
    assert "No host can prove it" in push(environment, resources, "--wait", files=files, status=4)
    assert "site.yaml:" in push(environment, [{"type": "file", "path": motd, "mod": 644}], status=1)
    assert (mark.exists(), motd.exists(), server.rows("runs", host=plain.name)) == (False, False, [])

    agent = configured(server, "--environment", "other", environment=environment, labels={"tier": "front"})
    assert run_number(server, agent, 1)["state"] == "intentional"
    assert (motd.read_text(), secret.read_text()) == ("7 front\n", "hunter2")
    assert configuration(server, agent)["claimed_environment"] == "other"
    until(lambda: server.passing(name) == [name], "the environment's service")

    motd.write_text("by hand\n")
    secret.write_text("hunter3")
    server.api("POST", f"hosts/{agent.name}/run/")
    drift = run_number(server, agent, 2)
    assert (drift["state"], drift["counts"]["corrective"]) == ("corrective", 2)
    assert "-by hand\n+7 front" in drift["events"][0]["diff"]

    push(environment, resources[:2], files=files)
    assert run_number(server, agent, 3)["state"] == "intentional"
    until(lambda: server.listed(name) == [], "the service to go")
    server.wait_until_clear(host=agent.name)
    assert "hunter" not in json.dumps(drift) + server.logs()


def test_secrets_and_services_leave_with_a_host_that_moves_into_a_paused_environment(server, push, tmp_path, name):
    prod, staging, secret, motd = unique("prod"), unique("staging"), tmp_path / "secret", tmp_path / "motd"
    plain = {"type": "file", "path": secret, "content": "hunter2"}
    others = [{"type": "file", "path": motd}, {"type": "catalog_service", "name": name, "port": 80}]
    push(prod, [plain | {"mode": "0600"}, *others])
    push(staging, [plain | {"content": "plain"}])
    server.api("POST", f"environments/{staging}/pause/")
    agent = configured(server, environment=prod)
    assert "hunter2" in json.dumps(run_number(server, agent, 1))

    push(prod, [plain | {"content": "hunter3", "sensitive": True, "mode": "0600"}, *others])
    run_number(server, agent, 2)
    until(lambda: "hunter" not in json.dumps(run_number(server, agent, 1)), "the first run's diff to be erased")
    server.api("PATCH", f"hosts/{agent.name}/", {"environment": staging})
    run_number(server, agent, 3)

    assert (secret.exists(), server.listed(name)) == (False, [])
    assert not [path for path in agent.data.rglob("*.json") if b"hunter" in path.read_bytes()]
    assert not list((agent.data / "config/backups").iterdir())
    after = configuration(server, agent)
    assert ([each["path"] for each in after["unmanaged"]], after["leaving"]) == ([str(motd)], "")


def test_a_revision_that_fails_on_the_first_of_five_hosts_reaches_no_other(server, push, tmp_path):
    environment = unique("prod")
    agents = [configured(server, environment=environment) for _ in range(5)]
    groups = [
        {"match": {"name": each.name}, "resources": [{"type": "file", "path": tmp_path / each.name}]} for each in agents
    ]

    said = push(environment, [{"type": "file", "path": tmp_path / "missing" / "a"}], "--wait", groups=groups, status=3)

    assert "Its rollout is halted" in said
    first = server.finding("run.failed", environment=environment)["host"]
    assert first in server.finding("rollout.halted", subject=environment)["cause"]
    other = next(each for each in agents if each.name != first)
    assert subprocess.run([AGENT, "apply", "--data", other.data], check=False, capture_output=True).returncode == 75
    assert [each.name for each in agents if (tmp_path / each.name).exists()] == [first]
    server.api("POST", f"hosts/{first}/retire/")
    push(environment, [])


def test_with_its_own_credentials_a_staging_host_gets_nothing_that_is_not_its_own(server, push, tmp_path):
    staging, production, host = unique("staging"), unique("production"), unique("host")

    def files(environment):
        plugin = PLUGIN.format(mark=str(tmp_path / environment), facts={})
        return {"files/own": f"{environment} own", "files/others": f"{environment} others", "plugins/p.py": plugin}

    for environment in (staging, production):
        groups = [
            {"match": {"name": match}, "resources": [{"type": "file", "path": tmp_path / "a", "source": source}]}
            for match, source in ((host, "own"), ("another", "others"))
        ]
        push(environment, [], groups=groups, files=files(environment))
    agent = configured(server, "--environment", production, name=host, environment=staging)
    run_number(server, agent, 1)
    identity = json.loads((agent.data / "identity.json").read_text())["data"]
    as_host = {"Authorization": f"Bearer {identity['agent_id']}:{identity['secret']}"}

    def status(text):
        return server.http.get(
            f"/agent/v1/file/{hashlib.sha256(text.encode()).hexdigest()}", headers=as_host
        ).status_code

    assert [status(text) for text in files(staging).values()] == [200, 403, 200]
    assert [status(text) for text in files(production).values()] == [403, 403, 403]
    rollout = server.api("GET", f"environments/{production}/")["rollout"]
    claim = {"environment": production, "rollout": rollout, "facts": {}}
    answer = server.http.post("/agent/v1/catalog", json=claim, headers=as_host).json()
    assert (answer["assignment"]["environment"], "resources" in answer) == (staging, False)
    for route in (f"environments/{production}/", f"rollouts/{rollout}/diff/"):
        assert server.http.get(f"/api/v1/{route}", headers=as_host).status_code == 401
    assert ((tmp_path / "a").read_text(), (tmp_path / production).exists()) == (f"{staging} own", False)


def test_facts_move_a_host_with_its_plugins_and_a_loop_is_a_finding(server, push, tmp_path):
    left, right, host = unique("left"), unique("right"), unique("host")

    def give(environment, side):
        plugin = PLUGIN.format(mark=str(tmp_path / "mark"), facts={"side": side})
        resource = {"type": "file", "path": tmp_path / "where", "content": environment}
        push(environment, [resource], files={f"plugins/{environment[:4]}.py": plugin})

    give(left, right)
    give(right, left)
    rules = []
    for environment, match in ((right, {"facts": {"side": right}}), (left, {})):
        server.api("PATCH", f"environments/{environment}/", {"open_to_claims": True})
        rules.append(server.api("POST", "rules/", {"environment": environment, "name": host, **match}))
    agent = configured(server, name=host)

    assert f"{left} → {right} → {left}" in server.finding("environment.loop", host=host)["cause"]
    assert not (tmp_path / "where").exists()

    server.api("PATCH", f"rules/{rules[0]['id']}/", {"facts": {}})
    server.api("POST", f"hosts/{host}/run/")
    server.wait_until_clear(host=host)
    assert (tmp_path / "where").read_text() == right
    assert [path.name for path in agent.data.rglob("*.py")] == ["righ.py"]
    for rule in rules:
        server.api("DELETE", f"rules/{rule['id']}/")


def test_a_pause_protects_a_hotfix_and_the_cached_catalog_outlasts_the_server(server, push, wire, tmp_path):
    environment, path = unique("prod"), tmp_path / "a"
    push(environment, [{"type": "file", "path": path, "source": "a"}], files={"files/a": "managed"})
    agent = configured(server, environment=environment, url=wire.url)
    run_number(server, agent, 1)

    def command(*arguments):
        return subprocess.run([AGENT, *arguments, "--data", agent.data], capture_output=True, text=True)

    wire.cut()
    command("pause", "--for", "2h", "--reason", "hotfix").check_returncode()
    path.write_text("hotfix")
    agent.process.stop()
    wire.mend()
    agent.start()
    until(lambda: "hotfix" in configuration(server, agent)["pause_reason"], "the pause to show")
    assert (configuration(server, agent)["state"], path.read_text()) == ("paused", "hotfix")

    wire.cut()
    command("resume").check_returncode()
    until(lambda: path.read_text() == "managed", "a run from the cache")
    wire.mend()
    offline = run_number(server, agent, 2)
    assert (offline["state"], bool(offline["cached_since"])) == ("corrective", True)


def test_a_revert_removes_the_file_that_broke_the_host_and_ends_on_its_run(server, push, tmp_path):
    environment, folder = unique("prod"), tmp_path / "conf.d"
    folder.mkdir()
    main, new = ({"type": "file", "path": folder / name, "content": name} for name in ("main.conf", "bad.conf"))

    def reload(*files):
        changes = [each["path"] for each in files]
        return {"type": "command", "name": "reload", "run": f"! grep -r bad {folder}", "on_change": changes}

    server.api("POST", "environments/", {"name": environment, "soak_seconds": 0})
    agent = configured(server, environment=environment)
    push(environment, [main, reload(main)], "--wait")
    made = {"type": "directory", "path": tmp_path / "made"}
    push(environment, [main, new, made, reload(main, new)], "--wait", status=3)
    said = push(environment, [main, reload(main)], "--wait")

    assert [path.name for path in folder.iterdir()] == ["main.conf"]
    assert ("ran well on 1 host." in said, f"{agent.name}: directory {made['path']}" in said) == (True, True)
    server.wait_until_clear(environment=environment)
    subprocess.run([AGENT, "restore", "--data", agent.data, new["path"]], check=True, capture_output=True)
    assert new["path"].read_text() == "bad.conf"
