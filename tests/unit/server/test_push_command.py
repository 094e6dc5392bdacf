import socket

import pytest

from project.commands import push
from project.commands.errors import CommandFailed
from trimtab_agent.system import rest_client


@pytest.mark.parametrize(("noop", "paused", "words"), [(True, "", "is in noop"), (False, "ann: freeze", "is paused")])
def test_waiting_ends_when_the_environment_holds_the_rollout(noop, paused, words, tmp_path, monkeypatch, capsys):
    answers = {
        "environments/prod/revisions/": {"id": 1, "revision": "a" * 64, "state": "rolling", "reason": ""},
        "environments/prod/": {"noop": noop, "paused": paused},
    }
    monkeypatch.setattr(rest_client, "call", lambda route, body=None: (201, answers[route]))
    (tmp_path / "site.yaml").write_text("resources: []")

    assert push.push("prod", tmp_path, "", wait=False) == 0
    assert push.push("prod", tmp_path, "", wait=True) == 4
    assert f"Not waiting: prod {words}" in capsys.readouterr().out


@pytest.mark.parametrize(("given", "manifest"), [("", "site.yaml"), ("web.yml", "web.yml")])
def test_a_fault_is_placed_in_the_manifest_under_its_own_name(given, manifest, tmp_path):
    (tmp_path / manifest).write_text("resources: []\ncolour: red")

    with pytest.raises(CommandFailed, match=f"Nothing was pushed.\n{manifest}:2: "):
        push.push("prod", tmp_path / given, "", wait=False)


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
