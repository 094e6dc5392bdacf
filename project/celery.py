"""The Celery app, and who calls its jobs: beat on time, and each worker's waker on change. Set Django up first."""

import logging
import ssl
import threading
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Celery, Task
from celery.beat import ScheduleEntry, Scheduler
from celery.schedules import schedule
from celery.signals import worker_ready
from django.conf import settings
from kombu.exceptions import KombuError

from apps.core import jobs, queues
from apps.core.pulses import BEAT, pulser
from apps.core.waker import waker
from project.folder_broker import folder_options

log = logging.getLogger(__name__)
BROKER_REST_SECONDS = 2
_broker_rests_until = 0.0
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)  # so that every job has its first turn at once


def threads_for(served: Collection[str]) -> int:
    """One for each job, so that none waits for another, and one to take the messages for jobs that are running."""
    return sum(job.queue in served for job in queues.schedule().values()) + 1


def call(task: str, turn_seconds: float = 0) -> None:
    """Never fails. A broker that is away is left alone for a while, so that it fills no log."""
    global _broker_rests_until
    if time.monotonic() < _broker_rests_until:
        return
    try:
        app.send_task(task, headers={queues.TURN_HEADER: turn_seconds}, retry=False, ignore_result=True)
    except (KombuError, OSError) as error:
        _broker_rests_until = time.monotonic() + BROKER_REST_SECONDS
        log.warning("Cannot reach the broker, so %s waits for its next turn: %s", task, error)


@worker_ready.connect
def _start_waker(**_: Any) -> None:
    served = {task: job for task, job in queues.schedule().items() if job.queue in app.amqp.queues.consume_from}
    threading.Thread(target=waker.run, args=[served, call], name="waker", daemon=True).start()


class PulsingTask(Task):
    """Every queue has a job that beat calls within each period of the pulses, so a queue that is served has a pulse."""

    def after_return(self, *_: Any, **__: Any) -> None:
        pulser.add(queues.queue_of(self.name), *jobs.take_finished())


class PulsingScheduler(Scheduler):
    """Keeps no file, since every job looks for what is due, and leaves a pulse for /healthz/full."""

    producer: Any = None  # Celery's own would hold beat up for as long as the broker is away

    def setup_schedule(self) -> None:
        for task, job in queues.schedule().items():
            self.add(name=task, task=task, schedule=schedule(job.every, nowfun=_steady_now), last_run_at=_LONG_AGO)

    def tick(self, *args: Any, **kwargs: Any) -> float:
        pulser.add(BEAT)
        return super().tick(*args, **kwargs)

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        task = str(entry.task)
        call(task, queues.schedule()[task].every)


def _steady_now() -> datetime:
    """On the wall clock, beat would call no job for as long as a step back."""
    return _LONG_AGO + timedelta(days=1, seconds=time.monotonic())


app = Celery("trimtab", task_cls=PulsingTask)
app.conf.update(
    beat_scheduler=PulsingScheduler,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    task_default_queue=queues.DEFAULT,
    task_ignore_result=True,
    task_routes=[lambda name, *_, **__: {"queue": queues.queue_of(name)}],
    timezone="UTC",
    worker_cancel_long_running_tasks_on_connection_loss=True,  # none qualifies, but Celery warns without it
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_pool="threads",
    worker_prefetch_multiplier=0,
    CELERY_DB_REUSE_MAX=10_000,  # or Celery would reconnect to the database for every task
)
if settings.BROKER_URL:
    app.conf.update(
        broker_url=settings.BROKER_URL,
        broker_transport="project.redis_broker:Transport",
        broker_transport_options={
            "ack_emulation": False,  # a message that dies with its worker is not worth keeping
            "max_retries": 0,  # for senders; a worker tries for ever
            "socket_connect_timeout": 1,
            "socket_timeout": 2,
        },
        broker_use_ssl=settings.BROKER_URL.lower().startswith("rediss:") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
    )
else:
    app.conf.update(
        broker_url="filesystem://localhost",
        broker_transport="project.folder_broker:Transport",
        broker_transport_options=folder_options(settings.DATA_DIR / "queue"),
    )
app.autodiscover_tasks()
