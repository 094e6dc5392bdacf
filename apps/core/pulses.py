"""Signs of life from the server's processes and jobs. Their age is measured in uptime."""

import logging
import math
import threading
import time
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from apps.core import clocks, queues, sealing
from apps.core.connections import drop_if_spent
from apps.core.models import ChangeIndex, Pulse
from apps.core.sql import fetch

log = logging.getLogger(__name__)
WEB, WORKER, BEAT = "web", "worker", "beat"
PERIOD = 5.0
OVERDUE = 4 * PERIOD
_PROMPT_QUEUES = (queues.ANTI_ENTROPY, queues.ALERTS)  # the others' jobs wait for disks and other servers
LONGEST_PROMPT_TURN, LONGEST_TURN = 30, 120
# Every request reads them.
_AGES = f"SELECT process, {clocks.reading_sql(clocks.UPTIME)} - uptime FROM core_pulse WHERE uptime IS NOT NULL"


def watched_jobs() -> list[str]:
    """The rest only tidy up."""
    return [task for task, job in queues.schedule().items() if job.every < OVERDUE]


def note(*names: str) -> None:
    """A web process notes one while it listens, and a worker for each queue that it serves and job that it finishes."""
    now, uptime = timezone.now(), clocks.uptime()
    Pulse.objects.bulk_create(
        [Pulse(process=name, at=now, uptime=uptime) for name in sorted(names)],
        update_conflicts=True,
        update_fields=["at", "uptime"],
        unique_fields=["process"],
    )


class Pulser:
    """Gathers a worker's or a beat's pulses into one write a period, and keeps uptime running without a web process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[str] = set()
        self._known: set[str] = set()  # a first pulse does not wait
        self._due = 0.0
        self._uptime = clocks.Stopwatch(clocks.UPTIME, OVERDUE)

    def add(self, *names: str) -> None:
        with self._lock:
            self._waiting.update(names)
            if time.monotonic() < self._due and self._waiting <= self._known:
                return
            taken, self._waiting, self._due = self._waiting, set(), time.monotonic() + PERIOD
            self._known |= taken
        try:
            drop_if_spent()
            sealing.require_key(ChangeIndex.objects.values_list("key_fingerprint", flat=True).first() or "")
            self._uptime.lap()
            note(*taken)
        except DatabaseError as error:
            log.error("Cannot store a pulse: %s", error)
            connection.close()


pulser = Pulser()


def void_older_than(seconds: float, *names: str) -> None:
    """Uptime stands still while all of Trimtab is away, so only the wall clock can say that a pulse is from before."""
    now, span = timezone.now(), timedelta(seconds=seconds)
    pulses = Pulse.objects.filter(process__in=names) if names else Pulse.objects.all()
    pulses.exclude(uptime=None).exclude(at__range=(now - span, now + span)).update(uptime=None)


@dataclass(frozen=True)
class Pulses:
    _ages: dict[str, float]

    @classmethod
    def read(cls) -> "Pulses":
        return cls(dict(fetch(_AGES)))

    def age(self, name: str) -> float:
        return max(0.0, self._ages.get(name, math.inf))

    @property
    def is_listening(self) -> bool:
        return self.age(WEB) <= settings.HEARTBEAT_SECONDS + PERIOD

    @property
    def unserved_queues(self) -> list[str]:
        return [queue for queue in queues.ALL if self.age(queue) >= OVERDUE]

    @property
    def stopped(self) -> list[str]:
        """The worker counts if any queue is unserved. Beat fills the queues, so with beat stopped it counts too."""
        return [*([WORKER] if self.unserved_queues else []), *([BEAT] if self.age(BEAT) >= OVERDUE else [])]

    @property
    def stuck_jobs(self) -> list[str]:
        """Their queue is served, yet they finish no turn: they hang, fail, or take their worker down."""
        unserved = self.unserved_queues
        return sorted(
            task.rpartition(".")[2]
            for task in watched_jobs()
            if (queue := queues.queue_of(task)) not in unserved
            and self.age(task) > (LONGEST_PROMPT_TURN if queue in _PROMPT_QUEUES else LONGEST_TURN)
        )
