"""Whether the server's own processes are running."""

from datetime import timedelta

from django.utils import timezone

from apps.core.models import Pulse

WEB, WORKER, BEAT = "web", "worker", "beat"
PERIOD = 5.0
_OVERDUE = timedelta(seconds=4 * PERIOD)


def note(process: str, *, after_a_gap: bool = False) -> None:
    now = timezone.now()
    Pulse.objects.bulk_create(
        [Pulse(process=process, since=now, at=now)],
        update_conflicts=True,
        update_fields=["at", "since"] if after_a_gap else ["at"],
        unique_fields=["process"],
    )


def stopped() -> list[str]:
    """Beat asks the worker for its pulse, so with beat stopped the worker is counted too."""
    running = set(Pulse.objects.filter(at__gt=timezone.now() - _OVERDUE).values_list("process", flat=True))
    return [process for process in (WORKER, BEAT) if process not in running]
