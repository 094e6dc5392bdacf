import asyncio
from types import SimpleNamespace

import pytest

from project.gateway import tuning


class Clocks:
    """Of a process whose loop and other threads each use a fixed share of the time that they are given."""

    def __init__(self, loop_share, threads_share):
        self.loop_share, self.threads_share = loop_share, threads_share
        self.turns = self.ran = self.slept = 0

    async def turn(self, seconds):
        if self.turns:
            raise asyncio.CancelledError
        self.turns, self.ran = 1, seconds

    def sleep(self, seconds):
        self.slept += seconds

    def monotonic(self):
        return self.ran + self.slept

    def thread_time(self):
        return self.ran * self.loop_share

    def process_time(self):
        return self.thread_time() + self.slept * self.threads_share


@pytest.mark.parametrize(
    ("is_crowded", "loop_share", "threads_share", "given"),
    [(True, 0.9, 0.5, tuning.SHORTEST_TURN), (True, 0.9, 0, tuning.GLANCE), (True, 0.2, 1, 0), (False, 1, 1, 0)],
)
def test_only_a_busy_loop_gives_way_and_only_to_threads_that_work(
    monkeypatch, is_crowded, loop_share, threads_share, given
):
    clocks = Clocks(loop_share, threads_share)
    monkeypatch.setattr(tuning, "time", clocks)
    monkeypatch.setattr(tuning, "asyncio", SimpleNamespace(sleep=clocks.turn))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(tuning.give_way(lambda: is_crowded))
    assert clocks.slept == pytest.approx(given)
