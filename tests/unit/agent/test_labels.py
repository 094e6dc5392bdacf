import pytest

from trimtab_agent.config.engine.labels import Baseline, combined, label, label_guarded, label_stray

WAS_A = Baseline(wish="a", seen="a")


@pytest.mark.parametrize(
    ("last", "wish", "found", "lost", "expected"),
    [
        (None, "a", None, False, "intentional"),
        (None, "a", "x", False, "adopted"),
        (None, "a", "x", True, "unknown"),
        (None, "a", None, True, "unknown"),
        (WAS_A, "b", "a", False, "intentional"),
        (WAS_A, "a", "x", False, "corrective"),
        (WAS_A, "a", None, False, "corrective"),
        (WAS_A, "b", "x", False, "both"),
        (Baseline(wish="union", seen=7), 5, 7, False, "intentional"),
    ],
)
def test_a_property_is_labelled_by_what_moved(last, wish, found, lost, expected):
    assert label(last, wish, found, existed=found is not None, lost=lost) == expected


@pytest.mark.parametrize(
    ("last", "lost", "expected"),
    [
        (None, False, "intentional"),
        (None, True, "unknown"),
        (Baseline("older", True), False, "intentional"),
        (Baseline("same", True), False, "corrective"),
        (Baseline("same", False), False, "action"),
    ],
)
def test_a_guarded_command_corrects_only_what_was_once_right(last, lost, expected):
    assert label_guarded(last, "same", lost=lost) == expected


@pytest.mark.parametrize(
    ("declared", "lost", "expected"),
    [(None, False, "adopted"), (None, True, "unknown"), (["it"], False, "intentional"), ([], False, "corrective")],
)
def test_a_stray_is_drift_unless_it_left_the_catalog(declared, lost, expected):
    assert label_stray("it", declared, lost=lost) == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["intentional", "corrective"], "both"),
        (["intentional", "both"], "both"),
        (["intentional", "adopted"], "intentional"),
        (["adopted", "corrective"], "corrective"),
        (["unknown", "unknown"], "unknown"),
    ],
)
def test_one_event_for_several_differences_hides_no_drift(labels, expected):
    assert combined(labels) == expected
