import math
import threading
from importlib import import_module
from unittest.mock import Mock

import pytest
from kombu import Connection

from apps.agents import tasks
from apps.core import jobs, pulses, queues
from apps.core.models import Pulse
from apps.monitoring import log_context
from project import folder_broker, redis_broker
from project.celery import app

pytestmark = pytest.mark.both_stacks
JOBS = queues.schedule()


@pytest.fixture
def connection(tmp_path, redis):
    folder = {"transport": folder_broker.Transport, "transport_options": folder_broker.folder_options(tmp_path)}
    with Connection(redis.fresh_url(), transport=redis_broker.Transport) if redis else Connection(**folder) as made:
        yield made


def call(connection, task, turn_seconds=0):
    app.send_task(task, connection=connection, headers={queues.TURN_HEADER: turn_seconds}, ignore_result=True)


def test_however_often_jobs_are_called_one_message_waits_for_each(connection):
    for task in 3 * list(JOBS):
        call(connection, task)

    waiting = {queue: connection.default_channel._size(queue) for queue in queues.ALL}

    assert waiting == {queue: list(map(queues.queue_of, JOBS)).count(queue) for queue in queues.ALL}


@pytest.mark.parametrize("flooded", queues.ALL)
def test_a_queue_that_is_never_empty_holds_up_no_job(connection, flooded):
    flood = next(task for task in JOBS if queues.queue_of(task) == flooded)
    taken = []
    for task in (flood, *JOBS):
        call(connection, task)

    served = [app.amqp.queues[queue] for queue in queues.ALL]
    with connection.Consumer(served, on_message=lambda message: taken.append(message.headers["task"]), no_ack=True):
        for _ in range(4 * len(JOBS)):
            call(connection, flood)
            connection.drain_events(timeout=45)

    assert set(taken) == set(JOBS)


@pytest.mark.production_only
def test_a_second_beat_adds_no_run_and_a_waker_does(connection):
    task, channel = "apps.operations.tasks.expire_history", connection.default_channel

    def messages_after(turn_seconds):
        call(connection, task, turn_seconds)
        return channel.queue_purge(queues.DEFAULT)

    assert [messages_after(3600), messages_after(3600), messages_after(0)] == [1, 0, 1]


def test_every_job_is_on_the_schedule_and_every_queue_has_one_that_keeps_its_pulse(pytestconfig):
    for path in pytestconfig.rootpath.glob("apps/**/tasks.py"):
        import_module(".".join(path.relative_to(pytestconfig.rootpath).with_suffix("").parts))
    frequent = {job.queue for job in JOBS.values() if job.every < pulses.PERIOD}

    assert {name for name in app.tasks if name.startswith("apps.")} == set(JOBS)
    assert frequent == set(queues.ALL)


def test_a_queue_that_no_worker_serves_is_named(console, clock):
    Pulse.objects.filter(process=queues.ALERTS).delete()
    pulses.note(queues.BUILDS)
    clock.advance(30)

    answer = console.get("/healthz/full")

    assert (answer.status_code, answer.json()["worker"], answer.json()["beat"]) == (503, "no pulse", "ok")
    assert answer.json()["queues"] == {
        "builds": "no pulse",
        "anti-entropy": "ok",
        "alerts": "no pulse",
        "default": "ok",
    }
    assert "nothing serves the queues builds, alerts." in console.get("/").text
    expected = {"builds": 30, "anti-entropy": 0, "alerts": math.inf, "default": 0}
    assert {queue: pulses.Pulses.read().age(queue) for queue in queues.ALL} == expected


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_a_job_that_finishes_no_turn_is_named_until_it_does(console, clock, monkeypatch, fault):
    began, free = threading.Event(), threading.Event()
    work = Mock(side_effect=ValueError if fault == "fails" else lambda: (began.set(), free.wait(60)))
    monkeypatch.setattr(tasks.failure_detector, "watch_agents", work)
    jobs.take_finished()
    pulses.note(tasks.watch_agents.name)

    def after(seconds):
        clock.advance(seconds)
        monkeypatch.setattr("project.celery.pulser", pulses.Pulser())
        tasks.watch_agents.apply()
        return console.get("/healthz/full").json()["jobs"]

    hung = threading.Thread(target=tasks.watch_agents if fault == "hangs" else began.set)
    hung.start()
    began.wait(60)
    assert [after(0), after(29), after(2)] == ["ok", "ok", "stuck: watch_agents"]
    assert "The job watch_agents has not finished a turn" in console.get("/").text
    work.side_effect = None
    free.set()
    hung.join()
    assert (after(1), log_context.job.get()) == ("ok", "")
