"""The parts of the watch for drift: where to look, what counts, and when to correct."""

import asyncio
import os
import shutil
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.support.catalog_desk import CatalogDesk
from tests.support.waiting import PATIENCE
from trimtab_agent.config import pauses, reported_run
from trimtab_agent.config.drift import corrections, watchlist
from trimtab_agent.config.drift.check import check
from trimtab_agent.config.drift.corrections import Corrections
from trimtab_agent.config.drift.messages import Ask
from trimtab_agent.config.drift.monitor import DriftMonitor
from trimtab_agent.config.drift.paths import PathWatch
from trimtab_agent.config.drift.watchlist import Aspect
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.shared.resources import Directory, File
from trimtab_agent.shared.runs import Pause, PauseOrder


@pytest.fixture
def watch():
    watch = PathWatch()
    yield watch
    watch.close()


def follow(watch, aspects):
    watch.follow({str(path): int(aspect) for path, aspect in aspects.items()})
    assert changes(watch) == {path.name for path in aspects}


def changes(watch):
    return {os.path.basename(path) for path in watch.changes()} if watch.is_due() else set()  # noqa: PTH119


def test_only_what_is_managed_of_a_path_counts_as_a_change(watch, tmp_path):
    conf, log, purged = tmp_path / "conf", tmp_path / "log", tmp_path / "purged"
    log.touch()
    purged.mkdir()
    follow(watch, {conf: Aspect.CONTENT, log: Aspect.NONE, purged: Aspect.ENTRIES})

    log.write_text("a line")
    (tmp_path / "neighbour").touch()
    assert changes(watch) == set()
    log.chmod(0o666)
    conf.write_text("new")
    (purged / "stray").touch()
    assert changes(watch) == {"conf", "log", "purged"}


def test_a_path_is_followed_when_its_folders_come_go_or_are_linked_elsewhere(watch, tmp_path):
    conf = tmp_path / "current/etc/conf"
    (tmp_path / "current").symlink_to("releases/../one")
    (tmp_path / "releases").mkdir()
    follow(watch, {conf: Aspect.CONTENT})

    for release in ("one", "one", "two"):
        shutil.rmtree(tmp_path / "one", ignore_errors=True)
        (tmp_path / release / "etc").mkdir(parents=True)
        (tmp_path / release / "etc/conf").write_text(release)
        if release == "two":
            (tmp_path / "next").symlink_to(tmp_path / release)
            (tmp_path / "next").replace(tmp_path / "current")
        assert changes(watch) == {"conf"}
        conf.write_text("edited")
        assert (changes(watch), changes(watch), watch.polled) == ({"conf"}, set(), [])


def test_a_loop_of_links_ends(watch, tmp_path):
    (tmp_path / "loop").symlink_to("loop")

    follow(watch, {tmp_path / "loop/conf": Aspect.CONTENT})


@pytest.fixture
def desk(tmp_path):
    with CatalogDesk(tmp_path / "data") as desk:
        desk.conf = tmp_path / "etc/conf"
        desk.conf.parent.mkdir()
        hold(desk, content="one")
        yield desk


def hold(desk, **fields):
    desk.resources = [File(path=str(desk.conf), **fields)]
    return reported_run.run(ConfigData(desk.data), uuid4(), "apply", False, lambda: None)


def checked(desk):
    return check(ConfigData(desk.data), Ask(frozenset(), frozenset(), frozenset([str(desk.conf)]))).report


def test_what_a_run_failed_to_change_is_drift_only_once_somebody_edits_it(desk):
    assert hold(desk, source="0" * 64).state == "failed"
    assert checked(desk).cleared == (str(desk.conf),)

    desk.conf.write_text("hotfix")

    assert [each.is_stuck for each in checked(desk).differences] == [True]


def test_what_cannot_be_compared_is_drift_if_it_was_right_and_is_never_cleared(desk):
    shutil.rmtree(desk.conf.parent)
    desk.conf.parent.write_text("in the way")
    assert "is not a directory" in checked(desk).differences[0].events[0].message

    hold(desk, content="one")

    assert (checked(desk).differences, checked(desk).undecided) == ((), (str(desk.conf),))


def test_a_stray_is_seen_in_every_folder_that_a_purge_enters(desk, watch):
    top, stray = desk.conf.parent, desk.conf.parent / "conf.d/stray"
    stray.parent.mkdir()
    desk.resources = [Directory(path=str(top), purge=True), File(path=str(stray.with_name("mine")), content="")]
    reported_run.run(folder := ConfigData(desk.data), uuid4(), "apply", False, lambda: None)
    watch.follow(watchlist.read(folder).paths)
    changes(watch)

    stray.touch()

    assert watch.is_due()
    (difference,) = check(folder, Ask(frozenset(watch.changes()), frozenset(), frozenset())).report.differences
    assert (difference.subject, difference.events[0].before) == (str(top), str(stray))


def test_a_check_with_no_catalog_clears_nothing(desk):
    desk.rollout, desk.error = 2, "site.yaml:3: no such fact"
    hold(desk, content="two")

    assert (bool(checked(desk).unknown), checked(desk).cleared) == (True, ())


def test_an_edit_on_a_paused_host_is_reported_only_once_the_pause_ends(desk):
    pauses.begin(folder := ConfigData(desk.data), Pause(2**34, "hotfix"))
    desk.conf.write_text("hotfix")

    async def two_reports():
        sent = asyncio.Queue()
        link = SimpleNamespace(up=asyncio.Event(), welcome=None, send=lambda _, report, *rest, **more: sent.put(report))
        link.up.set()
        watching = asyncio.create_task(DriftMonitor(folder, link, lambda: None, asyncio.Lock()).run())
        during = await sent.get()
        pauses.end(folder)
        after = await sent.get()
        watching.cancel()
        return during, after

    reports = asyncio.run(asyncio.wait_for(two_reports(), PATIENCE))

    assert [(each.paused, each.count) for each in reports] == [(True, 0), (False, 1)]


def test_an_ordered_pause_is_obeyed_once_and_never_replaces_a_local_one(tmp_path):
    (folder := ConfigData(tmp_path)).create()
    pauses.obey(folder, PauseOrder("first", 60))
    assert pauses.current(folder).order == "first"
    pauses.end(folder)
    pauses.obey(folder, PauseOrder("first", 60))
    assert pauses.current(folder) is None

    pauses.begin(folder, local := Pause(2**34, "hotfix"))
    for order in (PauseOrder("shorter", 1), PauseOrder("resume", 0)):
        pauses.obey(folder, order)

    assert pauses.current(folder) == local


def test_corrections_that_are_undone_back_off_and_the_fight_is_forgotten_once_it_ends():
    plan, moments = Corrections(), []
    for now in range(2500):
        plan.note_check(now, {"key"})
        if plan.due(now):
            moments.append(now)
            plan.note_correction(now, ["key"])
    assert moments == [0, 2, 6, 14, 30, 62, 126, 254, 510, 1022, 1622, 2222]

    plan.note_check(2500, ())
    assert [plan.fought(2500 + rest, ["key"]) for rest in (1, corrections.CALM_AFTER)] == [12, 0]
    plan.note_check(later := 2500 + corrections.FORGOTTEN_AFTER, {"key"})
    assert (plan.due(later), plan.fought(later, ["key"])) == (["key"], 0)
