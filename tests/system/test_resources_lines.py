"""The type line, and `validate`, on a real file system."""

import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.host import acl_of, bind_privately, mode_of, needs_root, setfacl
from tests.support.programs import program
from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.setting import Trial
from trimtab_agent.shared.resources import Command, File, Line

BAD = Trial(2, "b" * 64)


@pytest.fixture
def hosts(host):
    path = Path(host.path("hosts"))
    path.write_text("127.0.0.1 localhost\n")
    return path


@pytest.fixture
def db(hosts):
    return Line(path=str(hosts), line="9 db", match=r"\sdb$")


def shell(line):
    return "/bin/sh", "-c", line


@pytest.mark.parametrize(
    ("before", "after", "removed"),
    [
        (b"", b"9 db\n", b""),
        (b"a", b"a\n9 db\n", b"a\n"),
        (b"a\r\nb", b"a\r\nb\r\n9 db\r\n", b"a\r\nb\r\n"),
        (b"a\n1 db", b"a\n9 db", b"a\n"),
        (b"\xff\x0c\r \n1 db\r\n\xc2\x85z", b"\xff\x0c\r \n9 db\r\n\xc2\x85z", b"\xff\x0c\r \n\xc2\x85z"),
        (b"\xef\xbb\xbf1 db\na\n", b"\xef\xbb\xbf9 db\na\n", b"\xef\xbb\xbfa\n"),
        (b"1 db\na\n\xff db\n", b"9 db\na\n", b"a\n"),
        (b"1 db\na\n9 db\n9 db\n", b"a\n9 db\n", b"a\n"),
    ],
)
def test_all_but_the_line_stays_byte_for_byte(host, hosts, db, before, after, removed):
    hosts.write_bytes(before)
    assert host.apply(db)[0].endswith(("intentional", "adopted"))
    assert (hosts.read_bytes(), host.apply(db)) == (after, [])
    assert host.apply(replace(db, absent=True)) == ["ensure intentional"]
    assert (hosts.read_bytes(), host.apply(replace(db, absent=True))) == (removed, [])


def test_with_no_match_a_line_that_is_there_twice_is_left(host, hosts):
    hosts.write_text("}\n}\n")
    assert host.apply(Line(path=str(hosts), line="}")) == []


def test_each_situation_has_its_label(host, hosts, db):
    assert host.apply(db) == ["ensure intentional"]
    assert host.apply(db := replace(db, line="8 db")) == ["line intentional"]
    hosts.write_text("7 db\n")
    assert host.apply(db) == ["line corrective"]
    hosts.write_text("8 db\n7 db\n")
    assert (host.apply(db), host.events[0].message) == (["line corrective"], "2 lines match, and only one is kept.")
    hosts.write_text("")
    assert host.apply(db) == ["ensure corrective"]
    hosts.write_text("7 db\n")
    assert host.apply(db := replace(db, line="6 db")) == ["line both"]
    hosts.write_text("5 db\nother\n")
    assert host.apply(replace(db, line="5 db")) == host.apply() == []
    assert host.apply(db) == ["line adopted"]
    (host.records / "baselines.json").write_text("{")
    assert host.apply(replace(db, line="4 db"), warns=True) == ["line unknown"]


def test_noop_shows_the_line_alone_and_writes_nothing(host, hosts, db):
    hosts.write_text("password hunter2\n1 db\n")
    before = host.snapshot()
    assert host.apply(db, noop=True) == ["pending line adopted"]
    assert (host.events[0].diff, host.snapshot()) == ("--- before\n+++ after\n@@ -2 +2 @@\n-1 db\n+9 db\n", before)


@needs_root
def test_the_file_keeps_its_owner_mode_and_acl_and_is_backed_up(host, hosts, db):
    os.chown(hosts, 1234, 2345)
    setfacl("-m", "u:99:r,o::-", hosts)
    before = mode_of(hosts), acl_of(hosts)
    host.apply(db)
    assert (hosts.stat().st_uid, hosts.stat().st_gid, mode_of(hosts), acl_of(hosts)) == (1234, 2345, *before)
    backups.restore(host.backups, str(hosts))
    assert hosts.read_text() == "127.0.0.1 localhost\n"


def test_many_lines_do_not_push_out_the_backup_of_the_file_as_it_was_found(host, hosts):
    host.apply(*(Line(path=str(hosts), line=f"{number} db") for number in range(backups.MOST_PER_PATH + 1)))
    backups.restore(host.backups, str(hosts))
    assert hosts.read_text() == "127.0.0.1 localhost\n"


def test_what_another_program_writes_between_two_lines_is_backed_up(host, hosts, db):
    edit = Command(path="edit", run=shell(f"echo 1 db > {hosts}"), only_if=shell("true"))
    host.apply(Line(path=str(hosts), line="first"), edit, db)
    backups.restore(host.backups, str(hosts))
    assert hosts.read_text() == "1 db\n"


def test_a_missing_file_is_named_unless_an_earlier_resource_makes_it(host, hosts, db):
    hosts.unlink()
    assert host.apply(replace(db, absent=True)) == []
    assert host.apply(db) == ["failed ensure intentional"]
    assert "as a file with no content" in host.events[0].message
    assert host.apply(File(path=db.path), db, noop=True) == ["pending ensure intentional"] * 2
    assert (host.apply(File(path=db.path), db), hosts.read_text()) == (["ensure intentional"] * 2, "9 db\n")


@pytest.mark.parametrize(
    ("plant", "cause"),
    [(Path.symlink_to, "is a link to"), (Path.hardlink_to, "other hard links"), (lambda at, _: os.mkfifo(at), "fifo")],
)
def test_what_another_user_could_plant_is_not_edited(host, hosts, plant, cause):
    (shared := host.root / "shared").mkdir()
    shared.chmod(0o777)
    plant(shared / "conf", hosts)
    assert host.apply(Line(path=f"{shared}/conf", line="a")) == ["failed ensure"]
    assert (cause in host.events[0].message, hosts.read_text()) == (True, "127.0.0.1 localhost\n")


def test_a_utf_16_file_is_not_edited(host, hosts, db):
    hosts.write_text("1 db\n", "utf-16")
    assert (host.apply(db), "UTF-16" in host.events[0].message) == (["failed ensure"], True)


@pytest.mark.parametrize("absent", [True, False])
def test_two_lines_that_would_undo_each_other_fail_and_change_nothing(host, hosts, db, absent):
    rival = Line(path=db.path, line="" if absent else "9 cache", match="^9", absent=absent, origin="site.yaml:7")
    assert host.apply(db, rival)[0] == "failed ensure intentional"
    assert ("site.yaml:7" in host.events[0].message, "db" in hosts.read_text()) == (True, False)


@needs_root
def test_a_bind_mounted_file_is_edited_in_place(host, hosts, db):
    (outside := host.root / "outside").write_text("1 db with a long tail db\n")
    mount = partial(bind_privately, (outside, hosts))

    assert host.apply_in_child(replace(db, validate=shell("grep -q 9 %s")), prepare=mount) == 0
    assert outside.read_text() == "9 db\n"


def test_a_rollback_removes_an_added_line_and_lists_a_replaced_one(host, hosts, db):
    local = Line(path=db.path, line="::1 localhost", match="localhost")
    reload = Command(path="reload", run=("true",), on_change=(db.key,))
    host.apply(local, db, reload, trial=BAD)

    assert host.apply(abandoned=[2], noop=True) == ["pending ensure intentional"]
    assert host.apply(replace(reload, on_change=("file:/other",)), abandoned=[2]) == [
        "ensure intentional",
        "run action",
    ]
    assert (hosts.read_text(), "stays so" in host.leftovers[db.path]) == ("::1 localhost\n", True)


@pytest.fixture
def password(hosts):
    hosts.chmod(0o600)
    return Line(path=str(hosts), line="password=hunter2", match="^password=", sensitive=True)


def test_a_sensitive_line_shows_in_no_event_of_its_file_and_in_no_record(host, hosts, password):
    for later in (replace(password, line="password=x", sensitive=False), File(path=password.path, content="new\n")):
        assert host.apply(password)
        assert not [path for path in host.records.iterdir() if b"hunter2" in path.read_bytes()]
        assert "hunter2" not in repr(host.events)
        assert host.apply() == []
        assert host.apply(later)
        assert "hunter2" not in repr(host.events)


def test_a_file_shows_again_once_neither_it_nor_a_backup_has_the_secret(host, hosts, db, password):
    host.apply(password)
    host.apply(replace(password, absent=True))
    shutil.rmtree(host.backups)
    host.apply()
    host.apply(db)
    assert "+9 db" in host.events[0].diff


def test_a_sensitive_line_leaves_with_its_environment(host, hosts, db, password):
    host.apply(password, db, environment="prod")
    assert host.apply(environment="staging") == ["ensure intentional"]
    assert (hosts.read_text(), backups.list_backups(host.backups)) == ("127.0.0.1 localhost\n9 db\n", [])


def test_a_sensitive_line_goes_into_a_shared_directory_only_with_a_declared_owner_and_mode(host, hosts, password):
    host.root.chmod(0o777)
    assert host.apply(password) == ["failed ensure intentional"]
    assert host.apply(File(path=password.path, owner=str(os.geteuid()), mode=0o600), password) == ["ensure intentional"]


def test_content_that_nginx_refuses_changes_and_triggers_nothing(host):
    nginx = program("nginx", "nginx-light")
    (folder := host.root / "it's here").mkdir()
    (folder / "events.conf").write_text("events {}\n")
    good = f"pid {host.root}/pid;\ninclude events.conf;\n"
    conf = File(path=f"{folder}/nginx.conf", content=good, validate=shell(f"{nginx} -e stderr -t -c %s"))
    reload = Command(path="reload", run=("true",), on_change=(conf.key,))
    assert host.apply(conf, reload) == ["ensure intentional", "run action"]

    bad = replace(conf, content=f"{good}lisen 80;\n")
    assert host.apply(bad, reload, trial=BAD) == ["failed content intentional", "skipped run"]
    assert f'unknown directive "lisen" in {conf.path}:3' in host.events[0].message
    assert (Path(conf.path).read_text(), len(list(folder.iterdir()))) == (good, 2)
    assert (host.apply(conf, reload, abandoned=[2]), host.leftovers) == ([], {})


def test_validate_runs_only_for_content_that_is_about_to_be_written(host, hosts):
    conf = File(path=str(hosts), content=hosts.read_text(), mode=0o600, validate=("false", "%s"))
    assert host.apply(conf) == ["mode adopted"]
    assert host.apply(replace(conf, content="new"), noop=True) == ["pending content intentional"]


def test_a_validator_gets_a_private_copy_where_others_can_write(host):
    host.root.chmod(0o777)
    conf = File(path=host.path("conf"), content="a", validate=shell('stat -c "%a %%s %n" "%s" | tr . ,; exit 3'))
    assert (host.apply(conf), list(host.root.iterdir())) == (["failed ensure intentional"], [])
    assert f"exited with 3.\n600 1 {host.records}/" in host.events[0].message


def test_what_a_validator_says_of_a_secret_is_withheld(host, password):
    assert host.apply(replace(password, validate=shell("cat %s; false"))) == ["failed ensure intentional"]
    assert "hunter2" not in repr(host.events)


def test_what_is_skipped_for_a_line_does_not_quote_it(host):
    line = Line(path=host.path("missing"), line="password=hunter2")
    host.apply(line, Command(path="next", run=("true",), requires=(line.key,)))
    assert host.events[1].message == f"It requires a line of {line.path}, which was not applied."
