import gc
import weakref

import pytest

from project.gateway import garbage


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def old_cycle():
    """Garbage that outlived a young pass. Python's own passes are off meanwhile."""
    gc.disable()
    cycle = Cycle()
    gc.collect(0)
    left = weakref.ref(cycle)
    del cycle
    yield left
    gc.enable()


@pytest.mark.parametrize("limit", ["MOST_GROWTH", "SHORTEST_REST"])
def test_old_garbage_stays_until_memory_has_grown_or_the_rest_is_over(old_cycle, monkeypatch, limit):
    garbage.Collector().collect_all_if_due()
    assert old_cycle()

    monkeypatch.setattr(garbage, limit, -1)
    garbage.Collector().collect_all_if_due()
    assert old_cycle() is None
