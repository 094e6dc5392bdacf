"""The checker of the lock run can fail."""

import pytest

from tests.support.lock_history import History, Hold

IN_TURN = [Hold(3, 4, "c"), Hold(0, 1, "a"), Hold(1, 3, "b")]


def faults(holds=IN_TURN, keys=("one", "unanswered"), words=("x", "unanswered")):
    return History(list(holds), written=["one"], appended=["x"], refused=["y"]).faults(keys, words)


def test_a_sound_history_passes():
    assert faults() == []


def test_every_holder_within_a_long_hold_is_caught():
    assert faults([Hold(0, 9, "cut off"), Hold(2, 3, "b"), Hold(8.5, 10, "c")]) == [
        "cut off and b both held the lock for 1.000 s",
        "cut off and c both held the lock for 0.500 s",
    ]


@pytest.mark.parametrize(
    ("left", "fault"),
    [
        ({"keys": []}, "the write of one is lost"),
        ({"words": []}, "the compare-and-set of x is lost"),
        ({"words": ["x", "y"]}, "the compare-and-set of y was refused, and happened"),
        ({"words": ["x", "x"]}, "a compare-and-set happened twice"),
    ],
)
def test_a_store_that_differs_from_its_answers_is_caught(left, fault):
    assert faults(**left) == [fault]
