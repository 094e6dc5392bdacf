"""What a revision that never completed did to a host is undone, or listed."""

from pathlib import Path

import pytest

from tests.support.host import Host
from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.setting import Trial
from trimtab_agent.shared.resources import Command, Directory, File, Link

B, C = Trial(2, "b" * 64), Trial(3, "c" * 64)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def new(host):
    return Path(host.path("new.conf"))


def test_its_files_and_links_are_removed_and_can_be_restored(host, new):
    link = Path(host.path("enabled"))
    host.apply(File(path=str(new), content="bad"), Link(path=str(link), target=str(new)), trial=B)

    assert host.apply(abandoned=[2]) == ["ensure intentional"] * 2
    assert (list(host.root.iterdir()), host.leftovers) == ([], {})
    for path in (new, link):
        backups.restore(host.backups, str(path))
    assert host.apply(abandoned=[2]) == []
    assert (link.is_symlink(), link.read_text()) == (True, "bad")


def test_a_preview_shows_the_removal_and_leaves_it_to_a_real_run(host, new):
    host.apply(File(path=str(new), content="bad"), trial=B)
    before = host.snapshot()

    assert host.apply(abandoned=[2], noop=True) == ["pending ensure intentional"]
    assert host.snapshot() == before
    assert host.apply(abandoned=[2]) == ["ensure intentional"]


@pytest.mark.parametrize("touch", [lambda path: path.write_text("mended"), lambda path: path.chmod(0o600)])
def test_a_file_that_someone_has_changed_stays_and_is_listed(host, new, touch):
    host.apply(File(path=str(new), content="bad"), trial=B)
    touch(new)

    assert (host.apply(abandoned=[2]), new.exists()) == ([], True)
    assert "changed since" in host.leftovers[str(new)]


def test_what_was_there_before_and_what_cannot_be_undone_is_listed(host, new):
    new.write_text("mine")
    made = Directory(path=host.path("made"))
    host.apply(File(path=str(new), content="bad"), made, Command(path="migrate", run=("/bin/true",)), trial=B)

    assert (host.apply(abandoned=[2]), new.read_text()) == ([], "bad")
    assert set(host.leftovers) == {str(new), made.path, "migrate"}
    assert "trimtab-agent backups" in host.leftovers[str(new)]


def test_what_the_earlier_revision_manages_is_put_back_and_not_listed(host, new):
    good = File(path=str(new), content="good")
    host.apply(good)
    host.apply(File(path=str(new), content="bad"), trial=B)

    assert (host.apply(good, abandoned=[2]), host.leftovers) == (["content intentional"], {})


def test_the_files_of_a_revision_that_completed_stay(host, new):
    host.apply(File(path=str(new), content="fine"), trial=B)
    host.apply(kept=[2])

    assert (host.apply(abandoned=[2]), new.exists()) == ([], True)


def test_a_file_that_a_fix_keeps_goes_only_if_the_fix_is_abandoned_too(host, new):
    host.apply(File(path=str(new), content="bad"), trial=B)
    host.apply(File(path=str(new), content="worse"), trial=C, abandoned=[2])
    assert new.read_text() == "worse"

    host.apply(abandoned=[3])
    assert not new.exists()


def test_a_command_that_ran_for_a_file_runs_again_once_it_is_gone(host, new):
    main = File(path=host.path("main.conf"), content="main")

    def reload(*keys):
        return Command(path="reload", run=("/bin/sh", "-c", f"ls {host.root} > {host.data}/seen"), on_change=keys)

    bad = File(path=str(new), content="bad")
    host.apply(main, reload(main.key))
    host.apply(main, bad, reload(main.key, bad.key), trial=B)
    host.apply(main, reload(main.key), abandoned=[2])

    assert ((host.data / "seen").read_text(), host.leftovers) == ("main.conf\n", {})


def test_a_file_that_cannot_be_backed_up_stays_and_fails_the_run_until_it_can(host, new):
    host.apply(File(path=str(new), content="bad"), trial=B)
    host.backups.write_text("in the way")

    assert (host.apply(abandoned=[2], warns=True), new.exists()) == (["failed ensure intentional"], True)
    host.backups.unlink()
    assert host.apply(abandoned=[2]) == ["ensure intentional"]


@pytest.mark.parametrize(("declared", "left"), [({"mode": 0o600}, "content"), ({"content": "good"}, "mode")])
def test_what_a_fix_does_not_declare_of_a_new_file_is_listed(host, new, declared, left):
    host.apply(File(path=str(new), content="bad", mode=0o666), trial=B)
    host.apply(File(path=str(new), **declared), trial=C, abandoned=[2])

    assert host.leftovers[str(new)].endswith(f"does not declare: {left}.")
