"""The Celery app, and what beat has the worker do."""

import logging
import os
import time
from datetime import UTC, datetime
from typing import Any

from celery import Celery
from celery.beat import Scheduler
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from project.broker import folder_options

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")
log = logging.getLogger(__name__)
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)  # so that every job has its first turn at once

SECONDS_BETWEEN = {
    "apps.agents.tasks.watch_agents": 1,
    "apps.services.tasks.anti_entropy": 1,
    "apps.services.tasks.make_rounds": 10,
    "apps.environments.tasks.watch_environments": 1,
    "apps.environments.tasks.watch_runs": 10,
    "apps.environments.tasks.expire_runs": 600,
    "apps.hypervisors.tasks.schedule": 2,
    "apps.hypervisors.tasks.watch_hypervisors": 1,
    "apps.consul.tasks.poll_clusters": 1,
    "apps.consul.tasks.report_findings": 2,
    "apps.puppet.tasks.read_reports": 5,
    "apps.puppet.tasks.watch_nodes": 5,
    "apps.alerts.tasks.plan_mail": 1,
    "apps.alerts.tasks.send_mail": 2,
    "apps.hypervisors.images.tasks.check_images": 10,
    "apps.core.tasks.note_pulse": 5,
    "apps.operations.tasks.expire_history": 3600,
}


class PulsingScheduler(Scheduler):
    """Keeps no file, since every job looks for what is due, and leaves a pulse for /healthz/full."""

    _next_pulse = 0.0

    def tick(self, *args: Any, **kwargs: Any) -> float:
        from apps.core import pulses  # Django is set up only once beat has started

        if time.monotonic() >= self._next_pulse:
            self._next_pulse = time.monotonic() + pulses.PERIOD
            try:
                pulses.note(pulses.BEAT)
            except DatabaseError as error:
                log.error("Cannot store beat's pulse: %s", error)
                connection.close()
        return super().tick(*args, **kwargs)


app = Celery("trimtab")
app.conf.update(
    beat_scheduler=PulsingScheduler,
    beat_schedule={
        task: {"task": task, "schedule": seconds, "options": {"expires": 10 * seconds}, "last_run_at": _LONG_AGO}
        for task, seconds in SECONDS_BETWEEN.items()
    },
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    imports=["apps.hypervisors.images.tasks"],  # discovery finds only an app's own `tasks`
    task_ignore_result=True,
    timezone="UTC",
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_pool="threads",
    worker_concurrency=len(SECONDS_BETWEEN),
    worker_prefetch_multiplier=0,
    CELERY_DB_REUSE_MAX=10_000,  # or Celery would reconnect to the database for every task
)
if settings.BROKER_URL:
    app.conf.update(broker_url=settings.BROKER_URL)
else:
    app.conf.update(
        broker_url="filesystem://localhost",
        broker_transport="project.broker:Transport",
        broker_transport_options=folder_options(settings.DATA_DIR / "queue"),
    )
app.autodiscover_tasks()
