import asyncio
import gc
import weakref
from types import SimpleNamespace

import pytest

from project.gateway import garbage


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def no_passes_of_pythons_own():
    gc.disable()
    yield
    gc.enable()


def old_garbage():
    cycle = Cycle()
    gc.collect(0)
    return weakref.ref(cycle)


def test_old_garbage_stays_until_memory_has_grown_even_by_one_buffer():
    collector, left = garbage.Collector(), old_garbage()
    collector.collect_all_if_due()
    assert left()

    buffer = b"x" * (garbage._resident_pages() * 4096 // 2)
    collector.collect_all_if_due()
    assert left() is None
    del buffer


def test_a_slow_full_pass_is_followed_by_a_long_rest(monkeypatch):
    times = iter([0, 61, 63, 61 + 1999, 61 + 2001, 61 + 2001])  # the first pass takes two seconds
    monkeypatch.setattr(garbage, "time", SimpleNamespace(monotonic=lambda: next(times)))
    collector, collected = garbage.Collector(), []

    for _ in range(3):
        left = old_garbage()
        collector.collect_all_if_due()
        collected.append(left() is None)

    assert collected == [True, False, True]


def test_a_running_collector_takes_young_garbage_and_leaves_pythons_settings_as_they_were():
    usual = gc.get_threshold()

    async def scene():
        left, running = weakref.ref(Cycle()), asyncio.create_task(garbage.Collector().run())
        for _ in iter(left, None):
            del _  # or this would keep it
            await asyncio.sleep(0.01)
        assert gc.get_threshold() != usual
        running.cancel()

    asyncio.run(asyncio.wait_for(scene(), 30))
    assert gc.get_threshold() == usual
