"""The server's own signs of life, for tests that run none of its processes."""

from apps.core import pulses, queues
from apps.core.models import Pulse

EVERY_PULSE = (pulses.WEB, pulses.BEAT, *queues.ALL, *pulses.watched_jobs())


def pulse(*, but=()):
    """From now on pulses age, as real ones do."""
    pulses.note(*(name for name in EVERY_PULSE if name not in but))


def pulse_for_ever():
    pulse()
    Pulse.objects.update(uptime=1e12)
