from apps.core import pulses
from apps.core.jobs import job


@job
def note_pulse() -> None:
    pulses.note(pulses.WORKER)
