"""A run of a part of the cached catalog."""

import time
from uuid import uuid4

import pytest

from tests.support.catalog_desk import CatalogDesk
from trimtab_agent.config import journal, memory, partial_run, pauses, reported_run
from trimtab_agent.config.engine import backups
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.memory import Part
from trimtab_agent.shared.resources import Command, File
from trimtab_agent.shared.runs import Pause


@pytest.fixture
def desk(tmp_path):
    with CatalogDesk(tmp_path / "data") as desk:
        reload = Command(path="reload", run=("touch", f"{tmp_path}/reloaded"), on_change=(f"file:{tmp_path}/a",))
        desk.resources = [File(path=f"{tmp_path}/{name}", content=name) for name in "ab"] + [reload]
        desk.folder = ConfigData(desk.data)
        run_all(desk)
        (tmp_path / "reloaded").unlink()
        yield desk


def run_all(desk):
    return reported_run.run(desk.folder, uuid4(), "apply", False, lambda: None)


def test_only_the_part_and_what_it_triggers_is_applied(desk, tmp_path):
    last = journal.last_run(desk.folder)
    (tmp_path / "b").write_text("hotfix")
    newer = File(path=f"{tmp_path}/a", content="newer")

    result = partial_run.run(desk.folder, uuid4(), Part("services", 1, updates=(newer,)))

    assert [(each.type, each.change) for each in result.events] == [("file", "intentional"), ("command", "action")]
    assert [(tmp_path / name).read_text() for name in ("a", "b", "reloaded")] == ["newer", "hotfix", ""]
    assert (memory.cached_catalog(desk.folder).resources[0], journal.last_run(desk.folder)) == (newer, last)
    desk.resources[0] = newer
    assert [each.change for each in run_all(desk).events] == ["corrective"]
    assert [(each.trigger, each.rollout) for each in desk.reports[1:]] == [("services", 0), ("apply", 1)]


@pytest.mark.parametrize("sensitive", [False, True])
def test_renders_do_not_push_out_the_backup_of_a_hand_edit(desk, tmp_path, sensitive):
    path = tmp_path / "a"
    path.write_text("hotfix")
    for number in range(backups.MOST_PER_PATH + 1):
        desk.resources[0] = File(path=str(path), content=f"list {number}", sensitive=sensitive)
        partial_run.run(desk.folder, uuid4(), Part("services", 1, updates=(desk.resources[0],)))
    assert path.read_text() == desk.resources[0].content
    run_all(desk)  # which prunes the backups

    backups.restore(desk.folder.backups, str(path))

    assert path.read_text() == "hotfix"


@pytest.mark.parametrize("is_paused", [True, False])
def test_nothing_is_applied_during_a_pause_or_for_another_rollout(desk, tmp_path, is_paused):
    (tmp_path / "a").write_text("hotfix")
    if is_paused:
        pauses.begin(desk.folder, Pause(time.time() + 60, "hotfix"))

    assert partial_run.run(desk.folder, uuid4(), Part("drift", 1 if is_paused else 2, (f"file:{tmp_path}/a",))).paused
    assert (tmp_path / "a").read_text() == "hotfix"


def test_a_part_waits_for_a_requirement_that_the_last_run_failed_at(desk, tmp_path):
    broken = File(path=f"{tmp_path}/no/such", content="")
    desk.resources = [broken, File(path=f"{tmp_path}/a", content="newer", requires=(broken.key,))]
    run_all(desk)

    result = partial_run.run(desk.folder, uuid4(), Part("drift", 1, (f"file:{tmp_path}/a",)))

    assert ([each.status for each in result.events], (tmp_path / "a").read_text()) == (["skipped"], "a")
