import pytest

from project.commands import client, push


@pytest.mark.parametrize(("noop", "paused", "words"), [(True, "", "is in noop"), (False, "ann: freeze", "is paused")])
def test_waiting_ends_when_the_environment_holds_the_rollout(noop, paused, words, tmp_path, monkeypatch, capsys):
    answers = {
        "environments/prod/revisions/": {"id": 1, "revision": "a" * 64, "state": "rolling", "reason": ""},
        "environments/prod/": {"noop": noop, "paused": paused},
    }
    monkeypatch.setattr(client, "call", lambda route, body=None: (201, answers[route]))
    (tmp_path / "site.yaml").write_text("resources: []")

    assert push.push("prod", tmp_path, "", wait=False) == 0
    assert push.push("prod", tmp_path, "", wait=True) == 4
    assert f"Not waiting: prod {words}" in capsys.readouterr().out
