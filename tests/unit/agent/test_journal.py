import random

import pytest

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.services import journal as journals
from trimtab_agent.services.journal import JOURNAL, SNAPSHOT, Journal
from trimtab_agent.services.ledger import Ledger
from trimtab_agent.services.registry import Application, Clash
from trimtab_agent.shared import wire
from trimtab_agent.shared.definitions import CheckDefinition, Registration
from trimtab_agent.shared.services import STATUSES, FileProblem, Service


def admit(registry, name, check_id=None):
    check = CheckDefinition(check_id or name, "check", "ttl", name, ttl=60)
    registry.admit(Application(Registration(Service(name, name), (check,)), token=""))


def saved(folder, *names):
    journal = Journal(DataFolder(folder))
    for name in names:
        admit(journal.registry, name)
        journal.save()
    return journal


def reopened(folder):
    return Journal(DataFolder(folder)).registry


def test_what_was_saved_opens_the_same_after_any_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(journals, "SMALLEST_FULL_JOURNAL", 4000)
    dice, journal = random.Random(1), saved(tmp_path)
    registry = journal.registry
    moves = [
        lambda: admit(registry, dice.choice("abc"), dice.choice("wxyz")),
        lambda: registry.add_check(CheckDefinition(dice.choice("wxyz"), "of the host", "ttl"), ""),
        lambda: registry.services and registry.remove_service(dice.choice(list(registry.services))),
        lambda: registry.checks and registry.remove_check(dice.choice(list(registry.checks))),
        lambda: registry.checks and registry.set_result(dice.choice(list(registry.checks)), dice.choice(STATUSES), ""),
        lambda: registry.note_act("", "check.register", "w"),
        lambda: setattr(registry, "acts", registry.acts[1:]),
        lambda: setattr(registry, "problems", (FileProblem("/a.hcl", "broken"),) * dice.randrange(2)),
    ]
    for _ in range(150):
        for move in dice.choices(moves, k=4):
            try:
                move()
            except Clash:
                continue
        journal.save()
        assert reopened(tmp_path) == registry


def test_one_change_among_many_services_writes_only_itself(tmp_path):
    journal = saved(tmp_path)
    for number in range(1000):
        admit(journal.registry, f"web-{number}")
    journal.save()
    snapshot = (tmp_path / SNAPSHOT).read_bytes()

    journal.registry.set_result("web-7", "passing", "")
    journal.save()

    assert (tmp_path / SNAPSHOT).read_bytes() == snapshot
    assert 0 < (tmp_path / JOURNAL).stat().st_size < 500


@pytest.mark.parametrize("words", [[True], [True, False], [True, False, True]])
def test_the_servers_last_word_on_maintenance_outlasts_a_crash(tmp_path, words):
    journal = Journal(DataFolder(tmp_path))
    ledger = Ledger(journal.registry, 1)
    for index, word in enumerate(words, 1):
        ledger.receive(wire.ServiceOrders(0, index, in_maintenance=word))
        journal.save()

    assert Journal(DataFolder(tmp_path)).registry.in_maintenance is words[-1]


def test_a_torn_last_line_loses_nothing_before_or_after_it(tmp_path):
    saved(tmp_path, "a", "b", "torn")
    (tmp_path / JOURNAL).write_bytes((tmp_path / JOURNAL).read_bytes()[:-20])

    saved(tmp_path, "c", "d")

    assert set(reopened(tmp_path).services) == set("abcd")


def test_a_journal_that_outlived_its_snapshot_brings_nothing_back(tmp_path):
    journal = saved(tmp_path, "a", "b")
    old = (tmp_path / JOURNAL).read_bytes()
    journal.registry.remove_service("b")
    journal.compact()
    (tmp_path / JOURNAL).write_bytes(old)

    assert set(reopened(tmp_path).services) == {"a"}


def test_damage_before_the_last_line_is_named(tmp_path):
    saved(tmp_path, "a", "b", "c")
    (tmp_path / JOURNAL).write_bytes(b"x" + (tmp_path / JOURNAL).read_bytes())

    with pytest.raises(CannotRun, match="damaged in line 1"):
        reopened(tmp_path)
