"""When the listening clock runs: web processes flush their heartbeats while time is turned by hand."""

import asyncio
import threading
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
from django.db import OperationalError

from apps.agents import heartbeats
from apps.agents.heartbeats import Heard, Heartbeats
from apps.agents.models import Agent
from apps.core import changes, clocks, pulses, sight, storage
from tests.support.rows import make_agents
from tests.support.sight import pulse

pytestmark = pytest.mark.usefixtures("database_thread")


class Time:
    def __init__(self, clock):
        self.clock, self.now = clock, 1000.0

    def passes(self, seconds):
        self.now += seconds
        self.clock.step(seconds)

    def run(self, seconds, *webs, hearing=()):
        for _ in range(seconds):
            self.passes(1)
            for web in webs:
                for agent in hearing:
                    web.note(agent.pk, Heard.IN_STEP)
                asyncio.run(web.flush())


@pytest.fixture
def time(monkeypatch, clock):
    time = Time(clock)
    for module in (clocks, heartbeats):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: time.now))
    return time


def web():
    return Heartbeats(lambda: None)


def fleet(size, clock):
    agents = make_agents(size)
    Agent.objects.update(last_seen=clock.now)
    return agents


def test_time_that_two_web_processes_see_counts_once(time):
    time.run(11, web(), web())

    assert (clocks.listened(), clocks.uptime()) == (10, 10)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_moves_neither_clock(time, clock, step):
    time.run(6, one := web())
    clock.step(step)
    time.run(5, one)

    assert (clocks.listened(), clocks.uptime()) == (10, 10)


def test_a_web_process_that_keeps_restarting_beside_a_steady_one_changes_nothing(time, clock):
    alive, _dead = fleet(2, clock)
    time.run(10, steady := web(), hearing=[alive])
    before = clocks.listened()
    for _ in range(10):
        time.run(3, steady, web(), hearing=[alive])
        assert pulses.Pulses.read().is_listening

    assert clocks.listened() - before == 30


def test_only_a_gap_that_no_other_process_covered_is_a_break(time):
    steady = web()
    time.run(5, steady)
    began = clocks.listened()
    time.run(5, steady, web())
    assert not clocks.has_broken_off_since(began)

    time.passes(5)
    time.run(2, web())
    assert clocks.has_broken_off_since(began)


def test_a_lone_web_process_counts_each_of_its_lives_but_for_the_time_that_agents_need_to_call(time, clock):
    alive, _dead = fleet(2, clock)
    for _ in range(3):
        time.run(20, web(), hearing=[alive])
        time.passes(2)

    assert clocks.listened() == 3 * 12


def test_a_web_process_that_never_lives_long_enough_to_listen_says_that_it_is_blind(time, clock):
    fleet(1, clock)
    pulse()
    for _ in range(2):
        time.run(4, web())

    assert (clocks.listened(), sight.why_blind()) == (0, sight.NOT_LISTENING)


def test_pulses_from_before_an_outage_vouch_for_nothing(time):
    pulse()
    time.passes(600)
    time.run(1, web())

    assert pulses.Pulses.read().stopped == ["worker", "beat"]


@pytest.mark.parametrize(("wait", "counted"), [(8, 9), (12, 0)])
def test_a_wait_for_the_database_counts_as_listening_only_while_agents_cannot_have_given_up(
    database_thread, time, wait, counted
):
    one, free = web(), threading.Event()
    time.run(1, one)
    time.passes(1)

    async def flush_after_a_wait():
        database_thread.submit(free.wait, 60)
        flush = asyncio.create_task(one.flush())
        await asyncio.sleep(0)
        time.passes(wait)
        free.set()
        await flush

    asyncio.run(flush_after_a_wait())
    assert clocks.listened() == counted


@pytest.mark.parametrize("gap", ["start", "stall", "outage"])
@pytest.mark.parametrize(("arrivals", "held"), [((0, 0, 0), 0), ((0, 0), 45), ((0, 10, 10), 10), ((0, 20, 20), 45)])
def test_after_a_gap_silence_counts_once_a_large_fleet_is_back_or_has_had_its_time(
    monkeypatch, time, clock, gap, arrivals, held
):
    monkeypatch.setattr(heartbeats, "LARGE_FLEET", 2)
    monkeypatch.setattr(heartbeats, "RETURNS_A_SECOND", 0.1)
    agents, one = fleet(3, clock), web()
    if gap != "start":
        time.run(1, one, hearing=agents)
    time.passes(2 if gap == "outage" else 600)
    if gap == "outage":
        with patch.object(storage, "try_disks", side_effect=OperationalError), pytest.raises(OperationalError):
            time.run(1, one)

    for second in range(61):  # each comes once, so 15 s later it is awaited once more
        time.run(1, one, hearing=[agent for agent, arrival in zip(agents, arrivals, strict=False) if arrival == second])

    assert (one.reply().return_seconds, clocks.listened()) == (30, 60 - held)


def test_heartbeats_are_stored_without_the_write_lock(time, clock, monkeypatch):
    (agent,), one = fleet(1, clock), web()
    monkeypatch.setattr(changes, "_lock_index", Mock(side_effect=OperationalError))
    time.run(5, one, hearing=[agent])

    assert Agent.objects.get().heard == clocks.listened() == 4
    with pytest.raises(OperationalError):
        asyncio.run(one.try_write_lock())


def test_time_in_which_the_write_lock_cannot_be_had_is_not_listening(time, clock):
    agents, one = fleet(1, clock), web()
    time.run(5, one, hearing=agents)
    storage.duties.failed("take the write lock", "Another process holds it.")
    time.run(60, one, hearing=agents)

    assert (clocks.listened(), clocks.uptime(), pulses.Pulses.read().is_listening) == (4, 64, False)


def test_a_web_process_that_was_frozen_brings_no_dead_host_back(time, clock):
    (alive, dead), steady, frozen = fleet(2, clock), web(), web()
    time.run(5, steady, frozen, hearing=[alive, dead])
    frozen.note(dead.pk, Heard.IN_STEP)
    frozen.note(alive.pk, Heard.OUT_OF_STEP)
    time.run(60, steady, hearing=[alive])
    asyncio.run(frozen.flush())

    stored = Agent.objects.order_by("host__name").values_list("heard", "heard_in_step", "behind_since")
    assert list(stored) == [(64, 64, None), (4, 4, None)]


@pytest.mark.parametrize("order", [list, reversed])
def test_a_report_to_one_web_process_outranks_the_heartbeat_to_another_that_asked_for_it(time, clock, order):
    (agent,), webs = fleet(1, clock), [web(), web()]
    time.run(5, *webs, hearing=[agent])
    time.passes(1)
    webs[0].note(agent.pk, Heard.OUT_OF_STEP)
    webs[1].note(agent.pk, Heard.IN_STEP)
    for each in order(webs):
        asyncio.run(each.flush())

    assert Agent.objects.values_list("heard_in_step", "behind_since").get() == (5, None)
