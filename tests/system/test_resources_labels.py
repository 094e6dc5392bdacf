"""Every situation in docs/resources.md's table of labels, on a real file system."""

import hashlib
from pathlib import Path

import pytest
from msgspec.structs import replace

from trimtab_agent.shared.resources import (
    Command,
    Directory,
    File,
    Link,
)

FAILING = Command(path="gate", run=("false",))


@pytest.fixture
def file(host):
    """Already applied once."""
    file = File(path=host.path("f"), content="a\n", mode=0o644)
    assert host.apply(file) == ["ensure intentional"]
    return file


def edit(file, text="by hand\n"):
    Path(file.path).write_text(text)


def test_overwriting_what_was_not_managed_adopts_it(host):
    file = File(path=host.path("f"), content="a\n")
    edit(file)
    assert host.apply(file) == ["content adopted"]
    assert host.events[0].diff.endswith("-by hand\n+a\n")


def test_a_changed_manifest_or_source_is_intentional(host, file):
    assert host.apply(replace(file, content="b\n")) == ["content intentional"]
    assert host.apply(replace(file, content=None, source=host.source(b"c\n"))) == ["content intentional"]


def test_an_edit_or_deletion_by_hand_is_corrected(host, file):
    edit(file)
    assert host.apply(file) == ["content corrective"]
    Path(file.path).unlink()
    assert host.apply(file) == ["ensure corrective"]


def test_drift_and_intent_in_one_property_are_both(host, file):
    edit(file)
    assert host.apply(replace(file, content="b\n")) == ["content both"]


def test_each_property_has_its_own_label(host, file):
    Path(file.path).chmod(0o600)
    assert host.apply(replace(file, content="b\n")) == ["content intentional", "mode corrective"]


def test_a_hand_edit_that_equals_the_new_manifest_moves_the_baseline(host, file):
    edit(file, "b\n")
    assert host.apply(replace(file, content="b\n")) == []
    edit(file, "a\n")
    assert host.apply(replace(file, content="b\n")) == ["content corrective"]


def test_a_newly_managed_property_is_adopted(host, file):
    assert host.apply(replace(file, mode=None)) == []
    assert host.apply(replace(file, mode=0o600)) == ["mode adopted"]


def test_noop_writes_nothing_and_says_what_the_real_run_will(host, file):
    edit(file)
    file, before = replace(file, mode=0o600), host.snapshot()
    for _ in range(2):
        assert host.apply(file, noop=True) == ["pending content corrective", "pending mode intentional"]
    assert host.snapshot() == before
    assert host.apply(file) == ["content corrective", "mode intentional"]


def test_noop_leaves_no_baseline(host):
    file = File(path=host.path("f"), content="a\n")
    assert host.apply(file, noop=True) == ["pending ensure intentional"]
    assert not host.data.exists()
    edit(file)
    assert host.apply(file) == ["content adopted"]


def test_what_left_the_catalog_is_forgotten(host, file):
    assert host.apply() == []
    edit(file)
    assert host.apply(file) == ["content adopted"]


def test_a_resource_is_known_by_type_and_path(host, file):
    edit(file)
    assert host.apply(replace(file, origin="site.yaml:99")) == ["content corrective"]


@pytest.mark.parametrize("label", ["corrective", "intentional"])
def test_a_write_that_fails_keeps_its_label(host, file, label):
    if label == "corrective":
        edit(file)
    else:
        file = replace(file, content="b\n")
    host.backups.touch()
    assert host.apply(file, warns=True) == [f"failed content {label}"]
    host.backups.unlink()
    assert host.apply(file) == [f"content {label}"]


def test_a_skip_keeps_the_baseline(host, file):
    edit(file)
    assert host.apply(FAILING, replace(file, requires=(FAILING.key,))) == ["failed run action", "skipped ensure"]
    assert host.apply(file) == ["content corrective"]


def test_a_change_of_type_is_still_intentional_after_a_skip(host):
    host.apply(Link(path=host.path("p"), target="."))
    directory = Directory(path=host.path("p"))
    host.apply(FAILING, replace(directory, requires=(FAILING.key,)))
    assert host.apply(directory) == ["ensure intentional"]


def test_a_parent_that_this_run_made_is_not_adopted(host):
    resources = Directory(path=host.path("a/b/c")), Directory(path=host.path("a"), mode=0o700)
    assert host.apply(*resources) == ["ensure intentional", "mode intentional"]


def test_a_source_that_cannot_be_fetched_keeps_the_baseline(host, file):
    file = replace(file, content=None, source=hashlib.sha256(b"a\n").hexdigest())
    assert (host.apply(file), host.fetched) == ([], [])
    edit(file)
    assert host.apply(file) == ["failed content corrective"]
    host.source(b"a\n")
    assert host.apply(file) == ["content corrective"]


@pytest.mark.parametrize("remains", [None, b"", b'{"format":1', b"[]", b"\xff\0"])
def test_lost_records_give_unknown_until_each_resource_is_applied(host, file, remains):
    snapshot = host.records / "baselines.json"
    snapshot.unlink() if remains is None else snapshot.write_bytes(remains)
    edit(file)
    assert host.apply(file, noop=True, warns=True) == ["pending content unknown"]
    host.apply(FAILING, replace(file, requires=(FAILING.key,)), warns=True)
    assert host.apply(file) == ["content unknown"]
    edit(file)
    assert host.apply(file) == ["content corrective"]


def test_sensitive_drift_is_corrective_and_shows_nothing(host, file):
    secret = replace(file, content="hunter2\n", sensitive=True)
    assert host.apply(secret) == ["content intentional"]
    shown = repr(host.events)
    edit(file, "hunter3\n")
    assert host.apply(secret) == ["content corrective"]
    shown += repr(host.events) + "".join(path.read_text() for path in host.records.iterdir())
    assert host.apply(file) == ["content intentional"]
    shown += repr(host.events)
    assert "hunter" not in shown
    assert hashlib.sha256(b"hunter2\n").hexdigest() not in shown


def test_a_command_with_no_guard_is_an_action_every_time(host):
    command = Command(path="c", run=("true",))
    assert host.apply(command) == host.apply(command) == ["run action"]
