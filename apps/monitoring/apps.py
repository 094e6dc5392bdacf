from typing import Any

from celery.signals import task_postrun, task_prerun
from django.apps import AppConfig

from apps.monitoring import log_context


class MonitoringConfig(AppConfig):
    name = "apps.monitoring"

    def ready(self) -> None:
        task_prerun.connect(_name_the_job)
        task_postrun.connect(_forget_the_job)


def _name_the_job(task: Any, **_: Any) -> None:
    log_context.job.set(task.name.rpartition(".")[2])


def _forget_the_job(**_: Any) -> None:
    log_context.job.set("")
