"""Whether the server's own processes are running."""

import math
from datetime import datetime, timedelta

from django.utils import timezone

from apps.core import queues
from apps.core.models import Pulse

WEB, WORKER, BEAT = "web", "worker", "beat"
PERIOD = 5.0
OVERDUE = 4 * PERIOD
STUCK = "stuck "  # and a job's name: a worker leaves this pulse for as long as that job does not finish


def note(process: str, *, after_a_gap: bool = False, at: datetime | None = None) -> None:
    """Workers note theirs under the name of each queue that they take a message from."""
    now = at or timezone.now()
    Pulse.objects.bulk_create(
        [Pulse(process=process, since=now, at=now)],
        update_conflicts=True,
        update_fields=["at", "since"] if after_a_gap else ["at"],
        unique_fields=["process"],
    )


def stopped() -> list[str]:
    """The worker counts if any queue is unserved. Beat fills the queues, so with beat stopped it counts too."""
    ages = _ages(BEAT, *queues.ALL)
    worst = {WORKER: max(ages[queue] for queue in queues.ALL), BEAT: ages[BEAT]}
    return [process for process, age in worst.items() if age >= OVERDUE]


def queue_ages() -> dict[str, float]:
    """Seconds since each queue's last pulse: up to about `PERIOD` while it is served, infinite if it never was."""
    return _ages(*queues.ALL)


def unserved_queues() -> list[str]:
    return [queue for queue, age in queue_ages().items() if age >= OVERDUE]


def stuck_jobs() -> list[str]:
    fresh = Pulse.objects.filter(process__startswith=STUCK, at__gt=timezone.now() - timedelta(seconds=OVERDUE))
    return sorted(name.removeprefix(STUCK) for name in fresh.values_list("process", flat=True))


def _ages(*names: str) -> dict[str, float]:
    noted, now = dict(Pulse.objects.values_list("process", "at")), timezone.now()
    return {name: max(0.0, (now - noted[name]).total_seconds()) if name in noted else math.inf for name in names}
