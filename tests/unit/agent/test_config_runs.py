"""A run against a stand-in server, in this process."""

import time
from uuid import uuid4

import pytest

from tests.support.catalog_desk import CatalogDesk
from trimtab_agent.config import pauses, reported_run, server_run
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.outbox import Outbox
from trimtab_agent.shared import wire
from trimtab_agent.shared.resources import CatalogService, Command, File
from trimtab_agent.shared.runs import Pause


@pytest.fixture
def motd(tmp_path):
    return tmp_path / "motd"


@pytest.fixture
def desk(tmp_path, motd):
    with CatalogDesk(tmp_path / "data") as desk:
        desk.resources = [File(path=str(motd), source=desk.offer("managed\n"))]
        yield desk


def run(desk, preview=False):
    return reported_run.run(ConfigData(desk.data), uuid4(), "apply", preview, lambda: None)


def kept(desk, part):
    return sorted(path.name for path in (desk.data / "config" / part).iterdir())


def test_a_host_that_stays_put_asks_twice_and_keeps_all_private(desk, motd):
    assert run(desk).state == "intentional"
    desk.calls.clear()

    assert run(desk).state == "unchanged"
    assert desk.calls == ["assignment", "catalog", "run"]
    assert motd.read_text() == "managed\n"
    assert (desk.reports[1].environment, desk.reports[1].rollout, desk.reports[1].order) == ("staging", 1, 1)
    assert not [path for path in (desk.data / "config").rglob("*") if path.stat().st_mode & 0o077]


def test_a_moved_host_swaps_its_plugins_and_a_failed_lookup_leaves_them(desk):
    desk.plugins = {name: {f"{name}.py": f"def facts(): return {{'{name}': 1}}"} for name in ("staging", "lab")}
    desk.moves = ["lab"]

    assert run(desk).environment == "lab"
    assert desk.calls.count("assignment") == 1
    assert [("staging" in facts, "lab" in facts) for facts in desk.facts] == [(True, False), (False, True)]
    desk.refusals["assignment"] = (500, "trouble")
    assert run(desk).cached_since
    assert kept(desk, "plugins") == ["lab.py"]


@pytest.mark.parametrize(("moves", "loop"), [("ab", ()), ("aba", ("staging", "a", "b", "a"))])
def test_the_third_move_stops_the_run(desk, motd, moves, loop):
    desk.moves = list(moves)
    run(desk)

    (report,) = desk.reports
    assert (report.loop, bool(report.error), report.order) == (loop, bool(loop), 1 + len(moves))
    assert motd.exists() == (not loop)


def test_a_compile_error_fails_the_run_and_the_cache_is_not_used(desk, motd):
    run(desk)
    motd.write_text("drifted")
    desk.error = "site.yaml:3: no such fact"

    assert run(desk).state == "failed"
    assert (desk.reports[-1].error, motd.read_text()) == (desk.error, "drifted")


def test_a_crash_is_a_failed_run_that_quotes_no_value(desk, monkeypatch):
    monkeypatch.setattr(server_run.facts, "gather", lambda _: int("hunter2"))
    run(desk)

    assert "ValueError" in desk.reports[0].error
    assert "hunter2" not in desk.reports[0].error


def test_a_source_that_cannot_be_had_fails_only_its_resource(desk, motd, tmp_path):
    forged = desk.offer("right")
    desk.files[forged] = b"wrong"
    desk.resources[:0] = [File(path=f"{tmp_path}/a", source="0" * 64), File(path=f"{tmp_path}/b", source=forged)]

    assert {each.path for each in run(desk).events if each.status == "failed"} == {f"{tmp_path}/a", f"{tmp_path}/b"}
    assert motd.exists()
    desk.resources = []
    run(desk)
    assert kept(desk, "sources") == []


def test_release_zero_sends_facts_forgets_all_and_reports_nothing(desk):
    desk.plugins = {"staging": {"a.py": ""}}
    desk.resources.append(CatalogService(path="web", name="web", definition={"name": "web"}))
    run(desk)
    assert kept(desk, "services")
    desk.environment, desk.rollout, desk.resources = "new", 0, []
    run(desk)

    assert (len(desk.facts), len(desk.reports)) == (2, 1)
    assert kept(desk, "services") == kept(desk, "plugins") == kept(desk, "sources") == []
    assert not (desk.data / "config/catalog.json").exists()


def test_an_outage_enforces_the_cache_and_reports_later_in_order(desk, motd):
    run(desk)
    desk.away = True
    motd.write_text("drifted")
    first, second = run(desk), run(desk)
    desk.away = False
    run(desk)

    assert (first.state, second.state, motd.read_text()) == ("corrective", "unchanged", "managed\n")
    assert "The server is away" in first.warnings[0]
    assert [bool(each.cached_since) for each in desk.reports] == [False, True, True, False]
    assert [each.started for each in desk.reports] == sorted(each.started for each in desk.reports)


@pytest.mark.parametrize(("call", "outcome"), [("assignment", ("unchanged", 1)), ("file", ("failed", 0))])
def test_being_told_to_slow_down_is_an_outage_and_no_fault_of_the_revision(desk, motd, call, outcome):
    run(desk)
    desk.rollout, desk.resources = 2, [File(path=str(motd), source=desk.offer("new\n"))]
    desk.refusals[call] = 429, wire.OVER_LIMIT
    report = run(desk)

    assert (report.state, report.rollout) == outcome


@pytest.mark.parametrize(
    ("news", "state"),
    [
        (lambda desk: desk.order(noop=True), "pending"),
        (lambda desk: desk.order(paused="ana: freeze"), "paused"),
        (lambda desk: vars(desk).update(rollout=2, error="broken"), "failed"),
        (lambda desk: vars(desk).update(environment="lab", refusals={"catalog": (503, "busy")}), "failed"),
        (lambda desk: desk.refusals.update(assignment=(403, wire.REVOKED)), "failed"),
    ],
)
def test_what_the_server_said_last_holds_while_it_is_away(desk, motd, news, state):
    run(desk)
    motd.write_text("hotfix")
    news(desk)
    assert run(desk).state == state
    desk.away = True

    assert run(desk).state == state
    assert motd.read_text() == "hotfix"


def test_a_catalog_that_came_under_noop_is_only_ever_previewed(desk, motd):
    desk.order(noop=True)
    run(desk)
    desk.order(noop=False)
    desk.refusals["catalog"] = (503, "busy")

    assert run(desk).state == "pending"
    assert not motd.exists()


def test_a_preview_passes_a_pause_and_takes_neither_the_cache_nor_the_order(desk, motd):
    run(desk)
    folder = ConfigData(desk.data)
    pauses.begin(folder, Pause(time.time() + 60, "hotfix"))
    desk.resources = [File(path=str(motd), content="new")]
    desk.order(run=2)

    assert (run(desk).state, run(desk, preview=True).state) == ("paused", "pending")
    assert [(each.noop, each.order) for each in desk.reports] == [(False, 1), (True, 1)]
    pauses.begin(folder, Pause(time.time() - 1, "over"))
    desk.away = True
    motd.unlink()
    run(desk)
    assert motd.read_text() == "managed\n"


def test_a_refused_or_damaged_report_does_not_jam_the_rest(desk):
    desk.refusals["run"] = (503, "busy")
    for _ in range(3):
        run(desk)
    (desk.data / "config/outbox" / kept(desk, "outbox")[1]).write_text("{")
    desk.refusals["run"] = lambda body: b"motd" in body and (400, "bad-message")
    run(desk)

    assert [(each.counts["intentional"] > 0, each.events) for each in desk.reports] == [(True, ()), *[(False, ())] * 2]
    assert not Outbox(ConfigData(desk.data))


def test_a_declared_service_that_is_not_listed_is_pending_and_sets_off_no_command(desk, motd):
    web = CatalogService(path="web-1", name="web", definition={"name": "web", "id": "web-1"})
    desk.resources = [web, Command(path="tell", run=("/bin/true",), on_change=(web.key,))]
    run(desk)
    desk.unlisted = ("web-1",)

    assert [(each.path, each.status) for each in run(desk).events] == [("web-1", "pending")]
    desk.unlisted = ()
    assert run(desk).state == "unchanged"


@pytest.fixture
def key(desk, tmp_path):
    """A secret of staging, which has a service too."""
    path = tmp_path / "key"
    desk.resources.append(CatalogService(path="web", name="web", definition={"name": "web"}))
    for content in ("hunter1", "hunter2"):
        desk.resources[2:] = [File(path=str(path), source=desk.offer(content), sensitive=True)]
        run(desk)
    desk.environment, desk.resources = "lab", []
    return path


@pytest.mark.parametrize(("rollout", "paused"), [(2, ""), (0, ""), (2, "ana: freeze")])
def test_a_moved_host_keeps_no_copy_of_a_secret_and_no_service(desk, motd, key, tmp_path, rollout, paused):
    desk.rollout = rollout
    desk.order(leave=True, paused=paused)
    run(desk)

    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == []
    assert (kept(desk, "services"), motd.exists()) == ([], True)
    report = desk.reports[-1]
    assert (report.left, report.gone, report.rollout) == (True, (f"path:{key}",), 0 if paused else rollout)


@pytest.mark.parametrize(
    "orders", [{"noop": True}, {"noop": True, "paused": "ana"}, {"paused": "Restored.", "leave": False}]
)
def test_nothing_leaves_in_noop_or_on_the_word_of_a_restored_server(desk, key, orders):
    desk.order(**{"leave": True} | orders)
    run(desk)

    assert (key.exists(), len(kept(desk, "services"))) == (True, 1)
    assert not [each for each in desk.reports if each.environment == "lab" and (each.left or each.gone)]


def test_a_pause_after_the_move_removes_nothing_of_the_new_environment(desk, key):
    desk.resources = [CatalogService(path="lab", name="lab", definition={"name": "lab"})]
    desk.order(leave=True)
    run(desk)
    desk.order(paused="ana")

    assert (run(desk).state, len(kept(desk, "services"))) == ("paused", 1)
