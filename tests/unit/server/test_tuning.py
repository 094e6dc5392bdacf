import asyncio
from types import SimpleNamespace

import pytest

from project.gateway import tuning


class Clocks:
    """Of a process whose loop takes one turn, and whose threads use a fixed share of the time that it then gives."""

    def __init__(self, turn_seconds, threads_share):
        self.turn_seconds, self.threads_share = turn_seconds, threads_share
        self.ran = self.slept = 0

    async def turn(self, seconds):
        if self.ran:
            raise asyncio.CancelledError
        if seconds:
            self.ran = self.turn_seconds

    def sleep(self, seconds):
        self.slept += seconds

    def monotonic(self):
        return self.ran + self.slept

    def thread_time(self):
        return self.ran

    def process_time(self):
        return self.thread_time() + self.slept * self.threads_share


@pytest.mark.parametrize(
    ("is_crowded", "has_backlog", "turn_seconds", "threads_share", "given"),
    [
        (True, False, 0.002, 0.5, tuning.USUAL_WAY[0]),
        (True, False, 0.03, 0.5, 0.03),
        (True, False, 2, 0.5, tuning.USUAL_WAY[1]),
        (True, True, 2, 0.5, tuning.WAY_FOR_A_BACKLOG[1]),
        (True, True, 0.06, 0, tuning.GLANCE),
        (False, False, 1, 1, 0),
    ],
)
def test_a_crowded_loop_gives_working_threads_as_long_as_it_had(
    monkeypatch, is_crowded, has_backlog, turn_seconds, threads_share, given
):
    clocks = Clocks(turn_seconds, threads_share)
    monkeypatch.setattr(tuning, "time", clocks)
    monkeypatch.setattr(tuning, "asyncio", SimpleNamespace(sleep=clocks.turn))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(tuning.give_way(lambda: is_crowded, lambda: has_backlog))
    assert given * 0.99 <= clocks.slept <= given * 1.26
