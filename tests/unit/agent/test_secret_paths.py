"""A path stays secret until its secret is gone, and the secret leaves with the environment."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.host import Host
from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.secret_traces import note_restore
from trimtab_agent.config.engine.setting import Trial
from trimtab_agent.shared.resources import Command, Directory, File, Link, PluginResource

PROD, STAGING = {"environment": "prod"}, {"environment": "staging"}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def conf(host):
    return Path(host.path("db.conf"))


@pytest.fixture
def secret(conf):
    return File(path=str(conf), content="hunter2\n", sensitive=True)


@pytest.fixture
def plain(conf):
    return File(path=str(conf), content="plain\n")


def copies(host):
    return [path for path in host.root.parent.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()]


def is_hidden(host):
    return bool(host.events) and not any(each.diff or "sha256" in repr(each) for each in host.events)


@pytest.mark.parametrize("place", [PROD, STAGING])
def test_a_path_that_was_unmanaged_for_a_run_is_secret_until_it_is_overwritten(host, conf, secret, plain, place):
    host.apply(secret, **PROD)
    host.apply(**PROD, trial=Trial(2, "b" * 64))

    for noop in (True, False):
        host.apply(plain, noop=noop, **place)
        assert is_hidden(host)
    conf.write_text("by hand\n")
    host.apply(plain, **place)
    assert "-by hand" in host.events[0].diff


def test_dropping_the_flag_shows_nothing_while_the_content_is_the_same(host, conf, secret, plain):
    unflagged = replace(secret, sensitive=False)
    host.apply(secret)
    host.apply(unflagged)

    for _ in range(2):
        conf.write_text("hunter2\nmore\n")
        host.apply(unflagged)
        assert is_hidden(host)
    host.apply(plain)
    assert is_hidden(host)


def test_a_restored_backup_is_secret_again(host, conf, secret, plain):
    host.apply(secret)
    host.apply(plain)
    note_restore(host.records, str(conf))
    backups.restore(host.backups, str(conf))

    assert (host.apply(plain), is_hidden(host)) == (["content corrective"], True)


def test_runs_from_a_file_and_from_the_server_keep_each_others_secrets(host, secret, plain):
    host.apply(secret)
    local, host.records = host.records, host.data / "other"

    host.apply(plain, other_records=local)
    assert is_hidden(host)
    host.apply(replace(plain, content="next\n"), other_records=local)
    assert "+next" in host.events[0].diff


def test_a_plugins_value_stays_secret_until_that_value_is_replaced(host):
    state = {}
    host.plugin = {"read": lambda _: dict(state) or None, "write": lambda _, values: state.update(values)}
    user = PluginResource(path="app", plugin="db", properties={"password": "hunter2"}, sensitive=True)
    host.apply(user, **PROD)
    host.apply(replace(user, properties={"limit": 1}, sensitive=False), **STAGING)
    assert "stays" in host.leftovers["app"]

    host.apply(replace(user, properties={"password": "none"}, sensitive=False), **STAGING)
    assert (state["password"], "hunter2" in repr(host.events), host.leftovers) == ("none", False, {})


def test_secrets_leave_with_their_backups_and_all_else_stays(host, conf, secret):
    other, link = File(path=host.path("motd"), content="hi"), Link(path=host.path("l"), target="x", sensitive=True)
    host.apply(replace(secret, content="hunter1", mode=0o600, sensitive=False), other, link, **PROD)
    host.apply(secret, other, link, **PROD)
    host.apply(replace(secret, mode=0o640), other, link, **PROD)
    before = host.snapshot()

    assert (host.apply(noop=True, **STAGING), host.snapshot()) == (["pending ensure intentional"] * 2, before)
    assert host.apply(**STAGING) == ["ensure intentional"] * 2
    assert (copies(host), [each.name for each in host.root.iterdir()]) == ([], ["motd"])


def test_a_file_that_was_marked_after_it_was_written_leaves_too(host, secret):
    host.apply(replace(secret, sensitive=False), **PROD)
    assert host.apply(secret, **PROD) == []

    host.apply(**STAGING)
    assert copies(host) == []


@pytest.mark.parametrize(
    "successor",
    [
        lambda path: [File(path=path, content="plain")],
        lambda path: [File(path=path, content="other", sensitive=True)],
        lambda path: [File(path=path, mode=0o644)],
        lambda path: [File(path=path, absent=True)],
        lambda path: [File(path=path, source="0" * 64)],
        lambda path: [Link(path=path, target="elsewhere")],
        lambda path: [Directory(path=path)],
        lambda path: [Command(path="c", run=("false",)), File(path=path, content="x", requires=("command:c",))],
    ],
)
def test_no_copy_is_left_whatever_the_new_environment_puts_there(host, conf, secret, successor):
    host.apply(secret, **PROD)
    host.apply(*successor(str(conf)), **STAGING)

    assert (copies(host), host.leftovers, "hunter" in repr(host.events)) == ([], {}, False)


def test_a_secret_that_both_environments_have_is_untouched_and_leaves_with_the_second(host, conf, secret):
    host.apply(secret, **PROD)

    assert (host.apply(secret, **STAGING), conf.exists()) == ([], True)
    assert (host.apply(**STAGING), conf.exists()) == ([], True)
    assert (host.apply(**PROD), conf.exists()) == (["ensure intentional"], False)


def test_a_changed_secret_stays_listed_and_hidden_until_it_is_gone(host, conf, secret, plain):
    host.apply(secret, **PROD)
    conf.write_text("hunter2\nmine\n")

    for _ in range(2):
        assert host.apply(**STAGING) == []
        assert "has been changed" in host.leftovers[str(conf)]
    host.apply(plain, noop=True, **STAGING)
    assert is_hidden(host)
    conf.unlink()
    assert (host.apply(**STAGING), host.leftovers) == ([], {})


def test_a_link_put_in_a_secrets_place_stays_with_its_target(host, conf, secret):
    host.apply(secret, **PROD)
    conf.symlink_to(conf.rename(host.root / "moved"))

    assert (host.apply(**STAGING), conf.read_text()) == ([], "hunter2\n")


@pytest.mark.parametrize("content", ["hunter2\n", None])
def test_a_file_that_trimtab_did_not_write_stays(host, conf, secret, content):
    conf.write_text("hunter2\n")
    host.apply(replace(secret, content=content, mode=0o400), **PROD)

    assert (host.apply(**STAGING), conf.exists()) == ([], True)
    assert "no record" in host.leftovers[str(conf)]


def test_with_its_records_lost_it_learns_of_secrets_from_the_server_and_removes_none(host, conf, secret, plain):
    host.apply(secret, **PROD)
    shutil.rmtree(host.records)

    host.apply(held={f"path:{conf}": "prod"}, **STAGING)
    assert (conf.exists(), "no record" in host.leftovers[str(conf)]) == (True, True)
    host.apply(plain, **STAGING)
    assert (is_hidden(host), copies(host)) == (True, [])
