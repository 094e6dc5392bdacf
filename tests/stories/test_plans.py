"""`trimtab env plan` against the real API."""

import json
import shutil
import sys

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.models import Agent, Environment
from apps.core.actor import SYSTEM
from apps.environments.actions.environments import save_environment
from apps.environments.models import HostConfig, ServiceList
from apps.environments.plans import comparison, planning
from project import cli
from tests.support.rows import make_agent
from trimtab_agent.system import rest_client

MOTD = {"type": "file", "path": "/etc/motd", "content": "one\ntwo\n"}
CONF = {"type": "file", "path": "/etc/app.conf", "template": "conf"}


def folder(*resources, conf=None, plugin=None, **top):
    files = {"site.yaml": json.dumps({"resources": resources, **top}), "files/conf": conf, "plugins/rack.py": plugin}
    return {path: text.encode() for path, text in files.items() if text is not None}


@pytest.fixture
def fleet(site):
    def start(files, hosts=1):
        for host in site.add(hosts):
            host.facts = {"rack": host.host.name[-1]}
        site.push(files)
        site.settle()

    return start


@pytest.fixture
def command(api_as, tmp_path, monkeypatch, capsys):
    """Returns the exit status and all that was printed. By default the token may only plan."""
    planner = api_as(plans=["prod"])

    def command(files, *words, api=planner, name="prod"):
        def call(route, body):
            response = api.post(f"/api/v1/{route}", json.loads(body))
            if response.status_code != 200:
                raise rest_client.CallFailed(response.text, response.status_code)
            return 200, response.json()

        shutil.rmtree(root := tmp_path / "site", ignore_errors=True)
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
        monkeypatch.setattr(rest_client, "call", call)
        monkeypatch.setattr(sys, "argv", ["trimtab", "env", "plan", name, str(root), *words])
        return cli.main(), "".join(capsys.readouterr())

    return command


@pytest.fixture
def changes(command):
    def changes(files, **options):
        plan = json.loads(command(files, "--json", **options)[1])
        assert plan["failures"] == []
        return {each["name"]: each for group in plan["groups"] for each in group["changes"]}

    return changes


def set_values(api, secret, variable):
    assert api.put("/api/v1/environments/prod/secrets/KEY/", {"value": secret}).status_code < 300
    save_environment(Environment.objects.get(name="prod"), actor=SYSTEM, variables={"word": variable})


def test_hosts_with_the_same_difference_are_grouped_across_pages_and_nothing_is_written(fleet, command, monkeypatch):
    gone = {"type": "link", "path": "/etc/old", "target": "/x"}
    fleet(folder(MOTD, CONF, gone, conf="{{ host }}\nport 80\n"), hosts=3)
    reload = {"type": "command", "name": "reload", "run": "true", "on_change": "/etc/motd"}
    groups = [{"match": {"name": "host-01"}, "resources": [reload]}]
    planned = folder(MOTD | {"mode": "0600"}, CONF, conf="{{ host }}\nport 81\n", groups=groups)
    monkeypatch.setattr(planning, "LARGEST_PAGE", -1)

    with CaptureQueriesContext(connection) as queries:
        status, said = command(planned)

    assert status == 2
    assert said.splitlines() == [
        "On 3 hosts (host-00, host-01, host-02):",
        "  ~ file /etc/motd",
        "      mode: (not set) -> 0600",
        "  ~ file /etc/app.conf",
        "      @@ line 2",
        "      -port 80",
        "      +port 81",
        "  / link /etc/old is no longer managed",
        "      It stays on the host as it is.",
        "",
        "On host-01:",
        "  + command reload",
        '      requires: ["file:/etc/motd"]',
        '      run: ["/bin/sh", "-c", "true"]',
        '      on_change: ["file:/etc/motd"]',
        "      It is triggered by file:/etc/motd.",
        "",
        "3 hosts would change.",
    ]
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}


def test_a_folder_that_differs_only_in_layout_is_no_change(fleet, command):
    fleet(folder(MOTD))
    assert command({"site.yaml": b"# hello\n" + folder(MOTD)["site.yaml"]}) == (0, "1 host would not change.\n")


def test_each_host_is_compared_with_the_revision_that_has_reached_it(fleet, site, command):
    fleet(folder(MOTD), hosts=2)
    site.push(planned := folder(MOTD | {"content": "new"}))
    plan = json.loads(command(planned, "--json")[1])
    assert (len(plan["changed"]), len(plan["unchanged"])) == (1, 1)


def test_hosts_that_would_fail_or_cannot_be_planned_are_named(fleet, command):
    fleet(folder(MOTD), hosts=3)
    HostConfig.objects.filter(host__name="host-01").update(facts={"other": 1})
    HostConfig.objects.filter(host__name="host-02").update(facts={})
    make_agent("plain", "prod")

    status, said = command(folder(MOTD, CONF, conf="\n{{ facts.rack }}"))

    assert status == 1
    assert 'Would fail on host-01:\n  files/conf:2: "rack" is not defined' in said
    assert "no plan, for host-02\nNo agent with --configure, so no revision, on plain\n" in said
    assert said.endswith("1 host would change, 1 host would fail, 1 host cannot be planned.\n")


def test_an_agent_that_is_too_old_for_a_type_would_fail(fleet, command):
    fleet(folder(MOTD), hosts=2)
    Agent.objects.filter(host__name="host-01").update(abilities=[])
    status, said = command(folder({"type": "line", "path": "/etc/hosts", "line": "x"}))
    assert (status, "Would fail on host-01:" in said, "too old" in said) == (1, True, True)


def test_services_are_read_as_a_run_would_and_need_an_agent_that_follows_them(fleet, command, changes):
    fleet(folder(CONF, conf="old\n"), hosts=2)
    planned = folder(CONF, conf="{{ services('api') | length }}\n")
    assert changes(planned)["/etc/app.conf"]["diff"].endswith("+0")
    assert not ServiceList.objects.exists()

    status, said = command(folder(CONF, conf="{{ services('db', environment='other') }}"))
    assert (status, "prod may not read" in said) == (1, True)

    Agent.objects.filter(host__name="host-01").update(abilities=[])
    status, said = command(planned)
    assert (status, "on host-01:\n  site.yaml:1: this host's agent is too old for services()" in said) == (1, True)


def test_a_key_that_is_made_from_a_withheld_value_is_no_failure_and_what_it_triggers_may_run(fleet, changes, api):
    reload = {"type": "command", "name": "reload", "run": "true", "on_change": CONF["path"]}
    fleet(folder(CONF, reload, conf="old"))
    set_values(api, "hunter2", "ck")
    found = changes(folder(CONF, reload, conf="{{ facts['ra' ~ vars.word] }}"))
    assert [each["action"] for each in found.values()] == ["unknown", "unknown"]
    assert found["reload"]["note"] == "It may be triggered by file:/etc/app.conf."


def test_a_small_folder_cannot_make_a_large_answer(fleet, changes):
    fleet(folder())
    copies = [{"type": "file", "path": f"/srv/{n}", "source": "conf"} for n in range(comparison.MOST_DIFFS + 1)]
    *shown, last = changes(folder(*copies, conf="x" * 200_000 + "\n")).values()
    assert {each["diff"] for each in shown} == {f"@@ line 1\n+{'x' * 500}..."}
    assert (last["diff"], last["note"]) == ("", comparison.TOO_MANY)


def test_an_empty_environment_says_that_nothing_was_planned(site, command):
    site.push(folder(MOTD))
    for files, expected in ((folder(MOTD), 0), (folder(), 2)):
        status, said = command(files)
        assert (status, said.startswith("Nothing was planned: no host in prod")) == (expected, True)


def test_every_fault_exits_1(site, command, api):
    site.push(folder(MOTD))
    with pytest.raises(SystemExit, match=r"^1$"):
        command(folder(MOTD), "--jsno")
    assert command(folder({"type": "fiel"}))[0] == 1
    assert command(folder(MOTD), name="prdo", api=api)[0] == 1
    assert not Environment.objects.filter(name="prdo").exists()


def test_a_fact_that_a_new_plugin_may_add_is_no_failure(fleet, changes):
    fleet(folder(CONF, conf="old\n"))
    found = changes(folder(CONF, conf="{{ facts.row }}\n", plugin="def facts():\n    return {'row': 1}\n"))
    assert [(name, each["action"]) for name, each in found.items()] == [
        ("plugins/rack.py", "add"),
        ("/etc/app.conf", "unknown"),
    ]


def test_a_new_order_and_what_a_purge_would_remove_are_changes(fleet, changes):
    blob = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA" + "A" * 41
    one, two = ({"type": "ssh_authorized_key", "user": "app", "key": blob + end, "purge": True} for end in "AB")
    fleet(folder(MOTD, one, two))
    assert [each["action"] for each in changes(folder(one, MOTD)).values()] == ["remove", "change"]


def test_a_file_that_leaves_a_purged_tree_is_removed_and_a_dropped_line_is_quoted(fleet, changes):
    tree = {"type": "directory", "path": "/srv/www", "source": "www", "purge": True}
    fleet(folder(tree, {"type": "line", "path": "/etc/hosts", "line": "x"}) | {"files/www/a": b"", "files/www/b": b""})
    found = changes(folder(tree) | {"files/www/a": b"\0"})
    assert [each["action"] for each in found.values()] == ["change", "remove", "unmanage"]
    assert found["/srv/www/a"]["note"] == "The content is not text, or too large to show."
    assert found["/etc/hosts"]["fields"] == [{"name": "line", "before": "x", "after": None}]


PROBES = [
    "{{ X }}",
    "{{ X | reverse | upper }}{{ X | string | length }}",
    "{{ X[0] }}",
    "{% if X == 'hunter2' %}yes{% endif %}",
    "{{ 1 / (X.startswith('h') | int) }}",
    "{{ facts[X] }}",
    "{{ vars | tojson }}",
    "{{ vars }}{{ X is string }}",
]


def test_a_plan_is_the_same_whatever_the_secrets_and_variables_hold(fleet, site, command, api, api_as):
    fleet(folder(CONF, conf="{{ vars.word | default('') }}"))
    deployer, seen = api_as(deploys=["prod"]), []
    for value in ("hunter2", "a much longer one"):
        set_values(api, value, value)
        site.settle()
        probes = [probe.replace("X", name) for probe in PROBES for name in ("secrets.KEY", "vars.word")]
        seen.append([command(folder(CONF, conf=probe), api=deployer) for probe in probes])
    assert seen[0] == seen[1]
    assert {status for status, _ in seen[0]} == {2}


def test_only_an_admins_plan_has_the_variables_and_none_has_the_secrets(fleet, site, changes, command, api):
    fleet(folder(CONF, conf="old\n"))
    set_values(api, "hunter2", "blue")
    planned = folder(CONF, conf="{{ vars.word }}\n")
    assert changes(planned)["/etc/app.conf"]["diff"].endswith("+(variable word)")
    assert changes(planned, api=api)["/etc/app.conf"]["diff"].endswith("+blue")
    assert command(folder(CONF, conf="{{ secrets.KEY }}"), api=api)[1].splitlines()[1:4] == [
        "  ~ file /etc/app.conf",
        "      sensitive: (not set) -> true",
        "      content: (sensitive) -> (sensitive)",
    ]


def test_a_file_with_withheld_values_is_unchanged_only_if_its_inputs_are(fleet, site, changes, command, api):
    fleet(folder())
    set_values(api, "hunter2", "blue")
    conf = "{{ secrets.KEY }}{% if vars.word == 'blue' %}1{% endif %}"
    site.push(folder(CONF, conf=conf))
    site.settle()

    assert command(folder(CONF, conf=conf))[0] == 0
    assert changes(folder(CONF, conf=conf.replace("1", "2")))["/etc/app.conf"]["action"] == "unknown"
    status, said = command(folder(CONF, conf="{{ secrets.KEY }}{{ secrets.OTHER }}"))
    assert (status, "the secret OTHER is not set" in said) == (1, True)


def test_a_password_in_the_folder_can_be_neither_read_nor_guessed_without_the_right_to_push(fleet, command, api):
    def holding(word, sensitive=True):
        run = {"type": "command", "name": "set", "run": word, "creates": "/x"}
        resources = [each | {"sensitive": sensitive} for each in (MOTD | {"content": word}, run, CONF)]
        return folder(*resources, conf="{{ vars.word }}", variables={"word": word})

    fleet(holding("hunter2"))

    for sensitive in (True, False):
        right, wrong = (command(holding(word, sensitive), "--json") for word in ("hunter2", "guess"))
        assert (right, right[0], "hunter2" in right[1]) == (wrong, 2, False)
    assert command(holding("hunter2"), api=api)[0] == 0
    status, said = command(holding("guess", sensitive=False), api=api)
    assert (status, "hunter2" in said, said.count("(sensitive) -> (sensitive)")) == (2, False, 3)


def test_a_file_that_a_later_rollout_marked_stays_hidden_on_hosts_that_it_has_not_reached(fleet, site, command):
    fleet(folder(MOTD | {"content": "hunter2"}), hosts=2)
    site.push(folder(MOTD | {"content": "hunter2", "sensitive": True}))
    assert "hunter2" not in command(folder(MOTD))[1]


def test_a_secret_in_the_present_revision_is_masked_and_a_guess_at_it_is_not(fleet, command, api):
    def holding(word):
        run = {"type": "command", "name": "set", "run": word, "creates": "/x", "env": {"A": word}}
        return folder(MOTD | {"content": f"is {word}"}, run, {"type": "line", "path": "/etc/x", "line": word})

    fleet(holding("hunter2"))
    set_values(api, "hunter2", "")
    said = command(holding("other"))[1]
    assert ("hunter2" in said, said.count("***")) == (False, 4)
    assert "***" not in command(folder(CONF, conf="hunter2"))[1].partition("/ file")[0]


def test_a_line_that_the_folder_marks_is_not_quoted_by_what_it_triggers(fleet, command):
    line = {"type": "line", "path": "/etc/x", "line": "pw=hunter2"}
    reload = {"type": "command", "name": "reload", "run": "true", "on_change": "/etc/x"}
    fleet(folder(line, reload))
    said = command(folder(line | {"match": "^pw=", "sensitive": True}, reload))[1]
    assert ("hunter2" in said, "! command reload would run" in said) == (False, True)


def test_content_that_is_sensitive_under_another_path_is_hidden(fleet, command):
    fleet(folder(MOTD | {"content": "hunter2"}, MOTD | {"path": "/etc/key", "content": "hunter2", "sensitive": True}))
    assert "hunter2" not in command(folder(MOTD))[1]


def test_a_template_that_takes_all_variables_confirms_no_guess_at_a_sensitive_one(fleet, site, command, api):
    def holding(word):
        key = {"type": "file", "path": "/etc/key", "template": "key", "sensitive": True}
        return folder(CONF, key, conf="{{ vars.get('word') }}", variables={"pw": word}) | {"files/key": b"{{vars.pw}}"}

    fleet(folder())
    set_values(api, "unused", "blue")
    site.push(holding("hunter2"))
    site.settle()
    assert command(holding("hunter2")) == command(holding("guess"))
    assert command(holding("hunter2"), api=api)[0] == 0


def test_a_hosts_facts_cannot_steer_the_terminal(fleet, command):
    fleet(folder(CONF, conf="old"))
    HostConfig.objects.update(facts={"rack": "\x1b[2J"})
    assert "+\ufffd[2J" in command(folder(CONF, conf="{{ facts.rack }}"))[1]
