"""The queues, and the jobs that the apps put in them."""

from functools import cache
from typing import NamedTuple

from django.utils.module_loading import autodiscover_modules

BUILDS, ANTI_ENTROPY, ALERTS, DEFAULT = ALL = ("builds", "anti-entropy", "alerts", "default")
TURN_HEADER = "turn_seconds"  # of a message: how often beat calls the job, and 0 in any other call


class Job(NamedTuple):
    every: float  # seconds between beat's calls
    topics: tuple[str, ...]  # the beginnings of those that wake it
    rest: float  # seconds between such calls
    queue: str


declared: dict[str, Job] = {}  # by `jobs.job`


@cache
def schedule() -> dict[str, Job]:
    """The jobs in every app's `tasks`, by task name."""
    autodiscover_modules("tasks")
    return dict(declared)


def queue_of(task: str) -> str:
    return schedule()[task].queue
