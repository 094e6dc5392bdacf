"""A directory's `source` and `purge`, from the manifest to a real file system."""

import json
import os
from functools import partial
from pathlib import Path

import pytest

from tests.support.host import bind_privately, mode_of, needs_root
from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.setting import Trial
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.resources import Directory, File

FILES = {"index.html": "hi\n", "css/site.css": "a {}\n"}


@pytest.fixture
def www(host):
    return host.root / "www"


@pytest.fixture
def tree(host, www):
    def compiled(*others, files=FILES, **keys):
        top = {"type": "directory", "path": str(www), "source": "www", "purge": True, **keys}
        revision = {f"files/www/{name}": text.encode() for name, text in files.items()}
        for content in revision.values():
            host.source(content)
        manifest = json.dumps({"resources": [top, *others]}, default=str).encode()
        return compile_catalog(read_site({"site.yaml": manifest, **revision}), Subject("web1", "prod"))

    return compiled


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("by hand")


def test_a_tree_is_copied_with_its_modes_and_any_change_in_it_triggers_once(host, www, tree):
    catalog = tree({"type": "command", "name": "go", "run": "true", "on_change": www}, mode="0750")
    assert host.apply(*catalog, noop=True) == [*["pending ensure intentional"] * 4, "pending run action"]
    assert host.apply(*catalog) == [*["ensure intentional"] * 4, "run action"]
    assert [mode_of(www / name) for name in listing(www)] == [0o750, 0o640, 0o640]
    assert host.apply(*catalog) == []
    put(www, "css/site.css")
    assert host.apply(*catalog) == ["content corrective", "run action"]
    put(www, "css/stray")
    assert host.apply(*catalog) == ["purge corrective", "run action"]


@pytest.mark.parametrize("sensitive", [False, True])
def test_each_stray_has_its_label(host, www, tree, sensitive):
    put(www, "old")
    assert host.apply(*tree(sensitive=sensitive))[0] == "purge adopted"
    put(www, "new/deep/er")
    fewer = tree(files={"index.html": "hi\n"}, sensitive=sensitive)
    assert host.apply(*fewer) == ["purge corrective", "purge intentional"]
    assert ([each.before for each in host.events], listing(www)) == ([f"{www}/new", f"{www}/css"], ["index.html"])
    put(www, "old")
    (host.records / "baselines.json").write_text("{")
    assert host.apply(*fewer, warns=True) == ["purge unknown"]


def test_without_purge_strays_stay(host, www, tree):
    put(www, "mine")
    host.apply(*tree(purge=False))
    assert listing(www) == ["css", "css/site.css", "index.html", "mine"]


def test_a_folder_of_the_source_can_become_a_file(host, www, tree):
    host.apply(*tree())
    put(www, "css/stray")
    assert host.apply(*tree(files={"css": "flat"}), noop=True)[-1] == "pending ensure intentional"
    assert not [each for each in host.apply(*tree(files={"css": "flat"})) if "failed" in each]
    assert (listing(www), (www / "css").read_text()) == (["css"], "flat")


def test_a_purge_follows_no_link_and_backs_up_what_it_removes(host, www, tree):
    put(host.root, "outside/keep", "www/bad\udcff")
    (www / "out").symlink_to(host.root / "outside")
    before = host.snapshot()
    assert host.apply(*tree(), noop=True)[:2] == ["pending purge adopted"] * 2
    assert host.snapshot() == before

    assert host.apply(*tree())[:2] == ["purge adopted"] * 2
    assert listing(www) == ["css", "css/site.css", "index.html"]
    for name in ("out", "bad\udcff"):
        backups.restore(host.backups, f"{www}/{name}")
    assert [(www / name).read_text() for name in ("out/keep", "bad\udcff")] == ["by hand"] * 2


def test_a_link_in_a_folders_place_is_not_purged_through(host, www, tree):
    put(host.root, "outside/keep", "www/index.html")
    (www / "css").symlink_to(host.root / "outside")
    assert host.apply(*tree())[:2] == ["failed ensure adopted", "skipped ensure"]
    assert listing(host.root / "outside") == ["keep"]


def test_a_purge_spares_what_other_resources_manage(host, www, tree):
    put(www, "uploads/photo", "conf/lines", "conf/stray", "done", "aliased", "skipped")
    (host.root / "alias").symlink_to(www)
    catalog = tree(
        {"type": "directory", "path": www / "uploads"},
        {"type": "line", "path": www / "conf/lines", "line": "by hand"},
        {"type": "command", "name": "once", "run": "false", "creates": www / "done"},
        {"type": "file", "path": host.root / "alias/aliased"},
        {"type": "file", "path": www / "skipped", "owner": "no-such-user"},
    )
    host.apply(*catalog)
    assert [each.before for each in host.events if each.property == "purge"] == [f"{www}/conf/stray"]
    assert (www / "uploads/photo").exists()


@needs_root
def test_a_purge_crosses_no_mount(host, www, tree):
    put(host.root, "a/keep", "b/keep", "c", "www/stray/x", "www/stray/a mount/y", "www/css/z", "www/bound")
    points = {"a": "stray/a mount", "b": "css", "c": "bound"}
    mount = partial(bind_privately, *((host.root / source, www / point) for source, point in points.items()))

    assert host.apply_in_child(*tree(), prepare=mount) == 0
    assert [listing(host.root / name) for name in "ab"] == [["keep"], ["keep", "site.css"]]
    assert listing(www / "stray") == ["a mount", "a mount/y"]


def test_a_link_does_not_open_a_system_directory_to_a_purge(host, monkeypatch):
    put(host.root, "system/etc/passwd")
    monkeypatch.setattr("trimtab_agent.shared.manifest.system_folders._THEMSELVES", host.path("system/etc"))
    (host.root / "alias").symlink_to("system")
    assert host.apply(Directory(path=host.path("alias/etc"), purge=True)) == ["failed ensure"]
    assert ("system directory" in host.events[0].message, Path(host.path("system/etc/passwd")).exists()) == (True, True)


@pytest.mark.parametrize("within", ["..", "../data/backups"])
def test_the_agents_own_files_are_never_purged(host, within):
    assert host.apply(Directory(path=os.path.normpath(host.root / within), purge=True)) == ["failed ensure"]
    assert "agent's own files" in host.events[0].message


def test_many_strays_are_all_backed_up_and_push_out_no_other_backup(host, www, monkeypatch):
    monkeypatch.setattr(backups, "MOST_BACKUPS", 1)
    put(host.root, "conf")
    put(www, *map(str, range(200)), "deep/er")

    events = host.apply(File(path=host.path("conf"), content=""), Directory(path=str(www), purge=True))

    assert (len(events), listing(www), host.events[-1].message) == (102, [], "No resource declares 101 more.")
    assert len(backups.list_backups(host.backups)) == 202


@pytest.mark.parametrize(("limit", "value"), [("MOST_IN_BULK", 2), ("MOST_BYTES", 2000), ("LARGEST_FILE", 1000)])
@pytest.mark.parametrize("noop", [False, True])
def test_a_purge_removes_nothing_unless_backups_can_hold_it_all(host, www, monkeypatch, limit, value, noop):
    monkeypatch.setattr(backups, limit, value)
    put(host.root, "first/a", "www/b", "www/deep/c")
    (www / "deep/c").write_text("x" * 1800)

    events = host.apply(*(Directory(path=host.path(name), purge=True) for name in ("first", "www")), noop=noop)

    assert (events[1:], listing(www)) == (["failed purge adopted"], ["b", "deep", "deep/c"])
    assert f"{www}/deep/c" in host.events[1].message


def test_a_rollback_brings_back_the_last_tree_and_lists_the_purge(host, www, tree):
    host.apply(*tree(purge=False))
    put(www, "mine")
    host.apply(*tree(files={"other.html": "bad"}), trial=Trial(2, "b" * 64))
    host.apply(*tree(purge=False), abandoned=[2])
    assert (listing(www), "purge" in host.leftovers[str(www)]) == (["css", "css/site.css", "index.html"], True)


def test_a_sensitive_trees_files_are_private_and_have_no_diff(host, www, tree):
    host.apply(*tree(files={"key": "hunter2"}, sensitive=True, mode="0755"))
    assert (mode_of(www / "key"), "hunter2" in repr(host.events)) == (0o600, False)
