import json
import socket
import sys
from argparse import Namespace
from types import SimpleNamespace

import pytest

from apps.core.models import Pulse
from project import cli
from tests.support.sites import event, motd
from trimtab_agent.system import rest_client
from trimtab_agent.terminal import env
from trimtab_agent.terminal.errors import CommandFailed


@pytest.fixture
def command(api, site, tmp_path, monkeypatch, capsys):
    """Against the real API. While the command sleeps, the site's hosts and jobs take a step."""
    slept = []

    def call(route, body=None, timeout=None, method=None):
        url = f"/api/v1/{route}"
        response = api.generic(method or "GET", url) if body is None else api.post(url, json.loads(body))
        if response.status_code == 409:
            raise rest_client.CallFailed(response.json()["detail"], 409)
        assert response.status_code < 300, response.text
        return response.status_code, response.json()

    def sleep(seconds):
        slept.append(seconds)
        assert len(slept) < 50
        site.step()

    def command(*words, text="new"):
        (tmp_path / "site.yaml").write_bytes(motd(text)["site.yaml"])
        monkeypatch.setattr(sys, "argv", ["trimtab", "env", *(str(tmp_path) if w == "site" else w for w in words)])
        return cli.main(), capsys.readouterr().out

    monkeypatch.setattr(rest_client, "call", call)
    monkeypatch.setattr(env, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: sum(slept)))
    return command


def test_waiting_for_a_mistyped_environment_says_that_no_host_can_prove_it(command, site):
    site.add(2)
    status, said = command("push", "prdo", "site", "--wait")

    assert (status, "complete" in said) == (4, False)
    assert "No host can prove it: no agent in prdo runs with --configure." in said


def test_push_promote_and_rollback_wait_for_the_hosts(command, site):
    site.add(2)
    staged = site.push("staged", "staging").short_revision
    steps = [("push", "prod", "site"), ("promote", "prod", staged), ("rollback", "prod")]

    for words, text in zip(steps, ("new", "staged", "new"), strict=True):
        status, said = command(*words, "--wait")
        assert (status, site.holding(), "ran well on 2 hosts" in said) == (0, [text] * 2, True)


@pytest.fixture
def third(site):
    site.add()
    for text in ("first", "second", "third"):
        rollout = site.push(text)
        site.settle()
    return rollout


def test_a_rollback_from_a_named_revision_happens_once(command, site, third):
    statuses = [command("rollback", "prod", "--from", third.short_revision, "--wait")[0] for _ in range(2)]
    site.settle()

    assert (statuses, site.holding()) == ([0, 1], ["second"])


@pytest.mark.parametrize(
    ("answer", "is_raced", "status", "holding"),
    [("y\n", False, 0, "second"), ("\n", False, 1, "third"), ("", False, 1, "third"), ("y\n", True, 1, "second")],
)
def test_at_a_terminal_a_rollback_asks_first(command, site, api, third, monkeypatch, answer, is_raced, status, holding):
    def readline():
        if is_raced:
            api.post("/api/v1/environments/prod/rollback/")
            site.settle()
        return answer

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True, readline=readline))
    exited, said = command("rollback", "prod")
    site.settle()

    assert f"prod goes from {third.short_revision} back to" in said
    assert (exited, site.holding()) == (status, [holding])


def test_promote_says_that_the_revision_halted(command, site):
    site.push("good")
    (staged,) = site.add(environment="staging")
    staged.events = lambda _: [event("failed")]
    halted = site.push("bad", "staging")
    site.settle()

    assert command("promote", "prod", halted.short_revision)[1].startswith("This revision halted in staging.")


def test_pushing_a_complete_revision_again_fails_while_a_host_fails_it(command, site):
    (host,) = site.add()
    command("push", "prod", "site", "--wait")
    host.events = lambda _: [event("failed")]
    host.run()
    status, said = command("push", "prod", "site", "--wait")

    assert (status, "failed on host-00" in said) == (3, True)


@pytest.mark.parametrize(("route", "words"), [("prod/pause/", "is paused"), ("host-00/noop/", "No host can try it")])
def test_waiting_ends_when_only_a_person_can_let_the_rollout_go_on(command, site, api, route, words):
    site.add()
    api.post(f"/api/v1/{'hosts' if 'host' in route else 'environments'}/{route}")

    assert command("push", "prod", "site")[0] == 0
    status, said = command("push", "prod", "site", "--wait")
    assert (status, words in said) == (4, True)


def test_waiting_says_when_the_server_is_blind_and_ends_at_its_timeout(command, site):
    site.add()
    site.hosts.clear()
    Pulse.objects.all().delete()
    status, said = command("push", "prod", "site", "--timeout", "3")

    assert (status, said.count("Trimtab cannot tell"), "not proven after 3 s" in said) == (5, 1, True)


def test_waiting_outlasts_a_restart_of_the_server(command, site, monkeypatch):
    site.add()
    real, outage = rest_client.call, [rest_client.ServerAway("Cannot reach it.")] * 2

    def call(route, *arguments, **options):
        if outage and route.endswith("verdict/"):
            raise outage.pop()
        return real(route, *arguments, **options)

    monkeypatch.setattr(rest_client, "call", call)
    status, said = command("push", "prod", "site", "--wait")

    assert (status, said.count("Cannot reach it.")) == (0, 1)


@pytest.mark.parametrize(("given", "manifest"), [("", "site.yaml"), ("web.yml", "web.yml")])
def test_a_fault_is_placed_in_the_manifest_under_its_own_name(given, manifest, tmp_path):
    (tmp_path / manifest).write_text("resources: []\ncolour: red")

    with pytest.raises(CommandFailed, match=f"Nothing was pushed.\n{manifest}:2: "):
        env.run(Namespace(action="push", name="prod", folder=tmp_path / given, json=False))


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://{}/?key=hunter2", "Cannot reach http://{}/ (TRIMTAB_URL)"),
        ("http://ann:hunter2@{}", "must not hold a user or password"),
        ("{}", "must start with http://"),
    ],
)
def test_a_url_that_does_not_work_is_explained_without_its_secrets(url, words, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setenv("TRIMTAB_URL", url.format(address))
        monkeypatch.setenv("TRIMTAB_TOKEN", "token")
        monkeypatch.setenv("no_proxy", "*")
        with pytest.raises(rest_client.CallFailed) as refusal:
            rest_client.call("hosts/")

    assert (words.format(address) in str(refusal.value), "hunter2" in str(refusal.value)) == (True, False)
