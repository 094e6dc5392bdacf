"""Files, directories, links, ACLs and backups."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.host import acl_of, mode_of, needs_root, scratch_host, setfacl
from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.attributes import Attributes, give
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.shared.resources import (
    Acl,
    Command,
    Directory,
    File,
    Link,
)


def test_new_things_have_fixed_modes_whatever_the_umask(host):
    resources = Directory(path=host.path("a/b")), File(path=host.path("f")), File(path=host.path("s"), sensitive=True)
    assert host.apply_in_child(*resources, prepare=lambda: os.umask(0o077)) == 0
    assert [mode_of(host.path(name)) for name in ("a", "a/b", "f", "s")] == [0o755, 0o755, 0o644, 0o600]
    assert mode_of(host.records) == 0o700


def test_a_failure_skips_what_requires_it_and_nothing_else(host):
    orphan = File(path=host.path("no/f"))
    link = Link(path=host.path("l"), target="x", requires=(orphan.key,))
    last = File(path=host.path("g"), requires=(link.key,))
    assert host.apply(orphan, link, last, File(path=host.path("h")), File(path=host.path("i"), owner="no-such")) == [
        "failed ensure intentional",
        "skipped ensure",
        "skipped ensure",
        "ensure intentional",
        "failed ensure",
    ]
    assert host.events[0].message == f"The parent directory {host.path('no')} does not exist."
    assert [path.name for path in host.root.iterdir()] == ["h"]


def test_noop_counts_on_what_earlier_resources_would_make(host):
    (host.root / "via").symlink_to(".")
    (host.root / "old").mkdir()
    (host.root / "old/f").touch()
    resources = [
        Directory(path=host.path("via/a/b")),
        File(path=host.path("via/a/f")),
        Acl(path=host.path("via/a/f"), entries=("user:7:r--",)),
        File(path=host.path("old/f"), absent=True),
        Directory(path=host.path("old"), absent=True),
        File(path=host.path("nowhere/f")),
        Command(path="add user", run=("true",)),
        File(path=host.path("g"), owner="no-such"),
    ]
    host.apply(*resources, noop=True)
    assert [event.status for event in host.events] == ["pending"] * 5 + ["failed"] + ["pending"] * 2


def test_unchanged_files_write_and_fetch_nothing(host):
    files = [File(path=host.path(n), source=host.source(b"%d" % n), mode=0o600) for n in range(3)]
    for number, file in enumerate(files):
        Path(file.path).write_text(str(number))
        Path(file.path).chmod(0o600)
    assert host.apply(*files) == []
    before = host.snapshot()
    assert (host.apply(*files), host.fetched, host.snapshot()) == ([], [], before)


@pytest.mark.parametrize(
    ("content", "diff_ends", "message"),
    [
        (b"\0\1", "", "Binary content differs."),
        (b"x" * 300_000, "", "The content differs, and is too large for a diff."),
        ("é".encode() * 50_000, "[cut short]\n", ""),
        (b"a\rb", "+a\rb\n\\ No newline at end of file\n", ""),
    ],
    ids=["binary", "huge", "long", "unended"],
)
def test_a_diff_is_bounded_text(host, content, diff_ends, message):
    host.apply(File(path=host.path("f"), source=host.source(content)))
    assert (host.events[0].diff.endswith(diff_ends), host.events[0].message) == (True, message)
    assert (host.root / "f").read_bytes() == content


@needs_root
def test_a_rewrite_keeps_what_is_not_managed(host):
    path = host.root / "f"
    path.write_text("old")
    os.chown(path, 4001, 4002)
    setfacl("-m", "u:4003:rw,o::-", path)
    os.setxattr(path, "user.note", b"kept")
    before = acl_of(path)
    setfacl("-dm", "u:4004:rwx", host.root)
    assert host.apply(File(path=str(path), content="new")) == ["content adopted"]
    assert (acl_of(path), path.stat().st_uid, path.stat().st_gid) == (before, 4001, 4002)
    assert os.getxattr(path, "user.note") == b"kept"


@needs_root
def test_a_new_owner_does_not_inherit_setuid(host):
    path = host.root / "f"
    path.touch()
    os.chown(path, 4001, 4001)
    path.chmod(0o4755)
    assert host.apply(File(path=str(path), content="new", owner="root")) == ["content adopted", "owner adopted"]
    assert mode_of(path) == 0o755


def test_a_directory_goes_only_if_empty_or_recursive(host):
    (host.root / "d/inner").mkdir(parents=True)
    (host.root / "d/inner/f").write_text("kept")
    (host.root / "outside").mkdir()
    (host.root / "outside/f").touch()
    (host.root / "d/link").symlink_to(host.root / "outside")
    path = host.path("d")
    for resource in File(path=path), Link(path=path, target="x"), Directory(path=path, absent=True):
        assert host.apply(resource) == ["failed ensure adopted"]
    assert host.apply(Directory(path=path, absent=True, recursive=True)) == ["ensure adopted"]
    assert sorted(path.name for path in host.root.rglob("*")) == ["f", "outside"]
    assert [backup.path for backup in backups.list_backups(host.backups)] == [host.path("d/inner/f")]


@pytest.mark.parametrize(("limits", "kept"), [({}, 250), ({"MOST_IN_BULK": 3}, 3), ({"MOST_BYTES": 25_000}, 2)])
def test_removed_trees_are_backed_up_as_far_as_there_is_room_and_push_out_no_other_backup(
    host, monkeypatch, limits, kept
):
    for name, value in {"MOST_BACKUPS": 1, **limits}.items():
        monkeypatch.setattr(backups, name, value)
    (host.root / "conf").write_text("c" * 10_000)
    for name, count in ("a", 1), ("b", 249):
        (host.root / name).mkdir()
        for number in range(count):
            (host.root / name / str(number)).write_text("x" * 10_000)
    trees = [Directory(path=host.path(name), absent=True, recursive=True) for name in "ab"]

    host.apply(File(path=host.path("conf"), absent=True), *trees, warns=bool(limits))

    *of_trees, oldest = backups.list_backups(host.backups)
    assert (list(host.root.iterdir()), len(of_trees), oldest.path) == ([], kept, host.path("conf"))


def test_a_link_of_ours_to_a_directory_is_replaced_only_if_it_was_managed(host):
    (host.root / "l").symlink_to(".")
    assert host.apply(Directory(path=host.path("l"))) == ["failed ensure adopted"]
    assert host.apply(Link(path=host.path("l"), target="..")) == ["target adopted"]
    assert host.apply(Directory(path=host.path("l"))) == ["ensure intentional"]


@needs_root
@pytest.mark.parametrize("place", ["home", "sticky"])
def test_planted_links_redirect_nothing(host, user, place):
    (host.root / "sticky").mkdir()
    (host.root / "sticky").chmod(0o1777)
    (host.root / "vault").mkdir(mode=0o700)
    victim, folder = host.root / "vault/secret", host.root / place
    victim.write_text("hunter2")
    for name, target in ("to-file", victim), ("to-folder", victim.parent):
        (folder / name).symlink_to(target)
        os.lchown(folder / name, user.pw_uid, user.pw_gid)
    (folder / "roots").symlink_to(victim.parent)
    (folder / "hard").hardlink_to(victim)
    os.mkfifo(folder / "fifo")
    before = victim.stat().st_ctime_ns, victim.parent.stat().st_ctime_ns

    for resource in (
        File(path=f"{folder}/to-folder/secret", content="x"),
        File(path=f"{folder}/roots/secret", absent=True),
        Directory(path=f"{folder}/to-folder/new"),
        Acl(path=f"{folder}/to-file", entries=(f"user:{user.pw_name}:rw-",)),
        Acl(path=f"{folder}/hard", entries=(f"user:{user.pw_name}:rw-",)),
        File(path=f"{folder}/hard", content="x"),
        File(path=f"{folder}/hard", owner=user.pw_name),
        File(path=f"{folder}/hard", mode=0o666),
    ):
        assert host.apply(resource)[0].startswith("failed"), resource
        assert "hunter2" not in repr(host.events)
    replaced = [File(path=f"{folder}/{name}", content="x", owner=user.pw_name) for name in ("to-file", "fifo")]
    assert host.apply(*replaced, Directory(path=f"{folder}/to-folder", mode=0o777)) == ["ensure adopted"] * 3
    assert (victim.stat().st_ctime_ns, victim.parent.stat().st_ctime_ns) == before
    assert backups.list_backups(host.backups) == []


def plant(path, owner=4001):
    path.parent.mkdir(exist_ok=True)
    path.parent.chmod(0o1777)
    path.write_text("planted")
    os.chown(path, owner, 4001)
    setfacl("-m", "u:4001:rw,g::rw,o::rw", path)
    return str(path)


def access_to(path):
    status = Path(path).stat()
    return status.st_uid, status.st_gid, " ".join(acl_of(path))


@needs_root
@pytest.mark.parametrize("owner", [4001, 0], ids=["made", "renamed"])
@pytest.mark.parametrize("place", ["open/f", "open/seized/f"])
def test_a_secret_keeps_nothing_of_a_planted_file(host, owner, place):
    plant(host.root / "open/other")
    secret = File(path=plant(host.root / place, owner), content="hunter2", sensitive=True)
    host.apply(Directory(path=host.path("open/seized"), mode=0o755), secret, warns=True)
    assert access_to(secret.path) == (0, 0, "user::rw- group::--- other::---")
    assert host.apply(secret) == []


@needs_root
def test_a_secret_takes_no_default_entries_from_a_users_directory(host):
    os.chown(host.root, 4001, 4001)
    setfacl("-dm", "u:4001:r", host.root)
    host.apply(File(path=host.path("f"), content="hunter2", mode=0o640, group="4002", sensitive=True))
    assert access_to(host.path("f")) == (0, 4002, "user::rw- group::r-- other::---")


@needs_root
@pytest.mark.parametrize("mode", [None, 0o640])
def test_a_secret_in_a_users_directory_keeps_its_declared_acl(host, mode):
    os.chown(host.root, 4001, 4001)
    secret = File(path=host.path("f"), content="a", mode=mode, sensitive=True)
    acl = Acl(path=secret.path, entries=("user:4002:r--",))
    host.apply(secret, acl)
    before = access_to(secret.path)
    assert host.apply(replace(secret, content="b"), acl) == ["content intentional"]
    assert access_to(secret.path) == before
    assert host.apply(secret, replace(acl, entries=("user:4003:r--",))) == [
        "content intentional",
        "entries intentional",
    ]


@needs_root
def test_a_planted_file_is_replaced_when_it_is_taken_from_its_owner(host):
    path = host.root / "open/f"
    file = File(path=plant(path), content="planted", owner="4002")
    with path.open("a") as held:
        assert host.apply(file, warns=True) == ["owner adopted"]
        held.write(" again")
    assert (path.read_text(), access_to(path)) == ("planted", (4002, 0, "user::rw- group::r-- other::r--"))
    path.chmod(0o770)
    assert (host.apply(replace(file, owner="4003")), mode_of(path)) == (["owner intentional"], 0o770)


def test_a_loop_of_links_fails(host):
    (host.root / "a").symlink_to("a")
    assert host.apply(File(path=host.path("a/f"))) == ["failed ensure"]


@needs_root
def test_the_agent_may_be_an_ordinary_user(host, user):
    host.records, host.backups, host.services = (host.root / "home" / name for name in "rbs")

    def become_user():
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)

    resources = Directory(path=host.path("home/d")), Link(path=host.path("home/l"), target="d")
    for content in "ab":
        assert (
            host.apply_in_child(*resources, File(path=host.path("home/l/f"), content=content), prepare=become_user) == 0
        )
    assert (host.root / "home/d/f").read_text() == "b"
    assert host.apply_in_child(File(path=host.path("f")), prepare=become_user) == 1


def test_an_overwritten_or_removed_file_can_be_restored(host):
    path = host.root / "f"
    path.write_text("original")
    setfacl("-m", "u:4003:rw", path)
    before = acl_of(path)
    host.apply(File(path=str(path), content="second", mode=0o600))
    host.apply(File(path=str(path), absent=True))
    newest, oldest = backups.list_backups(host.backups, str(path))
    assert (newest.size, mode_of(host.backups), mode_of(host.backups / newest.id)) == (6, 0o700, 0o600)

    assert backups.restore(host.backups, str(path)) == newest
    assert path.read_text() == "second"
    backups.restore(host.backups, str(path), oldest.id)
    assert (path.read_text(), acl_of(path)) == ("original", before)
    with pytest.raises(Failed, match="no backup"):
        backups.restore(host.backups, host.path("other"))


@pytest.mark.parametrize(
    ("limit", "value", "left"),
    [("MOST_PER_PATH", 2, 2), ("MOST_BACKUPS", 1, 1), ("MOST_BYTES", 1, 0), ("KEPT_SECONDS", 0, 0)],
)
def test_backups_are_bounded(host, monkeypatch, limit, value, left):
    monkeypatch.setattr(backups, limit, value)
    for size in range(4):
        host.apply(File(path=host.path("f"), content="x" * size))
    assert [backup.size for backup in backups.list_backups(host.backups)] == [2, 1][:left]


@pytest.mark.parametrize("had_entries", [False, True])
def test_an_acl_is_labelled_like_anything_else(host, had_entries):
    path = str(host.root)
    if had_entries:
        setfacl("-m", "u:4009:r", path)
    acl = Acl(path=path, entries=("default:group:4002:r-x", "user:root:r-x"))
    assert host.apply(acl) == ["entries adopted" if had_entries else "entries intentional"]
    acl = replace(acl, entries=("default:group:4002:r-x", "user:4001:rwx"))
    assert host.apply(acl) == ["entries intentional"]
    wanted = acl_of(path)
    assert {"user:4001:rwx", "mask::rwx", "default:group:4002:r-x", "default:mask::r-x"} < set(wanted)
    for by_hand in ("-m", "u:4003:r"), ("-m", "m::r"), ("-dm", "o::rwx"), ("-k",), ("-b",):
        setfacl(*by_hand, path)
        assert (host.apply(acl), acl_of(path)) == (["entries corrective"], wanted)
    assert host.apply(acl) == []
    assert host.apply(replace(acl, absent=True)) == ["entries intentional"]
    assert acl_of(path) == ["user::rwx", "group::r-x", "other::r-x"]


@pytest.mark.parametrize("order", [1, -1], ids=["mode first", "acl first"])
def test_a_mode_and_an_acl_settle_and_neither_looks_like_drift(host, order):
    path = host.path("f")
    Path(path).touch()
    for content, mode, entries, mask in (
        ("a", 0o640, ("user:4001:rw-",), "r--"),
        ("b", 0o660, ("user:4002:rwx",), "rw-"),
        ("c", 0o670, ("mask::rwx", "user:4001:r--"), "rwx"),
        ("d", None, ("user:4001:rw-",), "rw-"),
        ("e", 0o600, ("user:4002:r--",), "---"),
    ):
        resources = [File(path=path, content=content, mode=mode), Acl(path=path, entries=entries)][::order]
        host.apply(*resources)
        assert {event.change for event in host.events} <= {"intentional", "adopted"}, host.events
        assert {entries[-1], f"mask::{mask}", "group::r--"} < set(acl_of(path))
        assert host.apply(*resources) == []


def test_a_sensitive_acl_that_fails_names_nobody(host):
    assert host.apply(Acl(path=str(host.root), entries=("user:hunter2:r--",), sensitive=True)) == ["failed entries"]
    assert "hunter2" not in repr(host.events)


def test_a_sensitive_acl_is_not_moved_by_a_mode_that_is_not_managed(host):
    acl = Acl(path=str(host.root), entries=("default:user:4001:r-x",), sensitive=True)
    host.apply(acl)
    host.root.chmod(0o750)
    assert host.apply(acl) == []


@st.composite
def catalogs(draw):
    """By name: a resource's type and fields, and the entries of its ACL."""
    rights, modes = st.sampled_from(["---", "r--", "rw-", "r-x"]), st.sampled_from([None, 0o700, 0o750, 0o764, 0o2775])
    owners = st.sampled_from([None, "0", "4001"] if os.geteuid() == 0 else [None])
    catalog = {}
    for name in draw(st.lists(st.sampled_from("ab"), unique=True, min_size=1)):
        kind = draw(st.sampled_from([Directory, File, Directory, File, Link]))
        fields = {"absent": draw(st.integers(0, 4)) == 4}
        fields |= {"target": "x"} if kind is Link else {"mode": draw(modes), "owner": draw(owners)}
        if kind is File:
            fields["content"] = draw(st.none() | st.text(max_size=4))
        subjects = ["user:4001", "group:4002", "mask:"]
        subjects += ["default:user:4001", "default:mask:", "default:other:"] if kind is Directory else []
        entries = draw(st.dictionaries(st.sampled_from(subjects), rights)) if draw(st.integers(0, 4)) < 4 else None
        catalog[name] = kind, fields, None if kind is Link or fields["absent"] else entries
    return catalog


@settings(max_examples=25)
@given(st.lists(catalogs(), min_size=2, max_size=3))
def test_any_second_apply_is_a_no_op_and_no_first_one_finds_drift(revisions):
    with scratch_host() as host:
        for catalog in revisions:
            resources = []
            for name, (kind, fields, entries) in catalog.items():
                resources.append(kind(path=host.path(name), **fields))
                if entries is not None:
                    resources.append(Acl(path=host.path(name), entries=tuple(sorted(map(":".join, entries.items())))))
            host.apply(*resources)
            assert {(each.status, each.change) for each in host.events} <= {
                ("changed", "intentional"),
                ("changed", "adopted"),
            }
            before = host.snapshot()
            assert (host.apply(*resources), host.snapshot()) == ([], before)


def test_an_agent_that_may_not_set_an_owner_says_that_it_needs_root(host, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "fchown", refuse)
    with (host.root / "f").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 1000)
        with pytest.raises(PermissionError, match=r"Setting the owner failed: .* runs as root"):
            give(file.fileno(), Attributes(0o644, os.getuid() + 1))
