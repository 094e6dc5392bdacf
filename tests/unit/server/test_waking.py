"""A commit wakes whoever follows its topics, and nothing else makes work."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext

from apps.agents.models import Agent
from apps.agents.tasks import watch_agents
from apps.core import changes, jobs, notifications, queues
from apps.core import waker as waker_module
from apps.core.changes import touch, writing
from apps.core.live import ChangeFeed
from apps.core.queues import Job
from apps.core.waker import Waker
from project.celery import app
from tests.support.rows import make_agents
from tests.support.stack import PRODUCTION

really_commits = pytest.mark.django_db(transaction=PRODUCTION)  # on SQLite, `commit` runs the hooks by itself
JOBS = {"hosts": Job(60, ("host/",), 1, "default"), "timed": Job(60, (), 1, "default")}


@pytest.fixture
def commit(django_capture_on_commit_callbacks):
    def move(*topics):
        with django_capture_on_commit_callbacks(execute=True), writing():
            touch(*topics)

    return move


@pytest.fixture
def heard():
    calls = queue.SimpleQueue()
    with notifications.listening(lambda: calls.put(True)):
        calls.get(timeout=45)  # it has begun to hear
        yield calls


@pytest.fixture
def steady(monkeypatch):
    """The waker's monotonic clock."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=lambda _: None)
    monkeypatch.setattr(waker_module, "time", clock)
    return clock


@really_commits
def test_a_listener_hears_a_commit(heard, commit):
    commit("host/1")

    assert heard.get(timeout=45)


@pytest.mark.production_only
@really_commits
def test_a_listener_whose_connection_was_dropped_catches_up_and_hears_again(heard, commit):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN %'")

    assert heard.get(timeout=45)
    commit("host/1")
    assert heard.get(timeout=45)


@really_commits
def test_another_process_s_commit_wakes_a_parked_request_with_no_timer(database_thread, commit):
    async def park():
        feed, never = ChangeFeed(), asyncio.Future()
        async with feed.following():
            for topic in ("first", "second"):  # the first may be found by the read with which listening begins
                parked = asyncio.create_task(feed.wait([topic], 3600, never))
                await asyncio.wrap_future(database_thread.submit(commit, topic))
                await asyncio.wait_for(parked, 45)
        return feed.index_of("second")

    assert asyncio.run(park()) == changes.current_index()


def test_a_commit_calls_the_jobs_that_follow_its_topics_and_no_other(commit):
    waker = Waker()
    commit("token/a")
    assert waker.take_due(JOBS) == []

    commit("host/1")
    assert [waker.take_due(JOBS), waker.take_due(JOBS)] == [["hosts"], []]


def test_a_burst_of_commits_calls_a_job_at_once_and_once_after_its_rest(commit, steady):
    waker, calls = Waker(), []
    for tenth in range(30):
        steady.now = tenth / 10
        if tenth < 8:
            commit(f"host/{tenth}")
        calls += [steady.now for _ in waker.take_due(JOBS)]

    assert calls == [0, 1]


def test_a_lost_notification_and_a_failed_read_only_delay_the_call(commit, steady, monkeypatch):
    monkeypatch.setattr(waker_module, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(waker_module, "connection", Mock())
    monkeypatch.setattr(notifications, "_listen", Mock())
    monkeypatch.setattr(changes, "changed_since", Mock(side_effect=[{}, OperationalError, {"host/1": 2}]))
    call = Mock(side_effect=SystemExit)

    with pytest.raises(SystemExit):
        Waker().run(JOBS, call)
    call.assert_called_once_with("hosts")


@pytest.mark.parametrize(("outcome", "again"), [([5], 5), (OperationalError, jobs.SOON)])
def test_a_job_is_called_again_at_its_deadline_or_after_losing_the_database(monkeypatch, steady, outcome, again):
    monkeypatch.setattr(jobs, "waker", waker := Waker())
    monkeypatch.setattr(jobs, "connection", Mock())
    monkeypatch.setattr(jobs, "shared_task", lambda function: function)

    jobs.serial_task(Mock(side_effect=outcome, __module__="app", __name__="work"), retry=True)()

    steady.now = again - 0.1
    assert waker.take_due({}) == []
    steady.now = again
    assert waker.take_due({}) == ["app.work"]


def test_calls_during_a_run_make_one_more_run(monkeypatch):
    monkeypatch.setattr(jobs, "shared_task", lambda function: function)
    began, free, runs = threading.Event(), threading.Event(), []

    @jobs.serial_task
    def work():
        runs.append(began.set())
        free.wait(45)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work)
        began.wait(45)
        for _ in range(5):
            work()
        free.set()

    assert len(runs) == 2


def test_no_job_writes_or_hurries_while_nothing_happens(monkeypatch):
    """But for the rounds, which reconcile hosts in turn for what no change announced."""
    make_agents(2)
    frequent = [app.tasks[task] for task, job in queues.schedule().items() if job.every < 60]
    frequent.remove(app.tasks["apps.services.tasks.make_rounds"])
    for task in 2 * frequent:
        task()
    monkeypatch.setattr(jobs, "waker", waker := Mock())

    with CaptureQueriesContext(connection) as queries:
        for task in frequent:
            task()

    assert [each["sql"] for each in queries if "key_fingerprint" in each["sql"] or each["sql"][:6] != "SELECT"] == []
    assert [each for each in waker.call_in.mock_calls if each.args[1] < 15] == []


def test_agents_are_judged_when_the_first_could_fall_silent_and_each_second_while_one_is(monkeypatch, clock):
    monkeypatch.setattr(jobs, "waker", waker := Mock())
    make_agents(1)

    for seconds in (0, 20, 11):  # of three periods of 10 s
        clock.advance(seconds)
        watch_agents()

    assert [each.args[1] for each in waker.call_in.mock_calls] == [29, 9, 1]
    assert Agent.objects.get().liveness == "silent"

    monkeypatch.setattr("apps.agents.failure_detector.MANY", 1)
    watch_agents()
    assert waker.call_in.call_args.args[1] == 2


@pytest.mark.parametrize("path", ["/", "/hosts/", "/findings/", "/system/", "/api/v1/system/", "/healthz/full"])
def test_an_answer_asks_once_whether_trimtab_is_blind(console, path):
    make_agents(2)

    with CaptureQueriesContext(connection) as queries:
        assert console.get(path).status_code == 200

    assert sum("FROM core_pulse WHERE" in each["sql"] for each in queries) == 1
