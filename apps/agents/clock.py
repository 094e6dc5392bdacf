from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from apps.agents.liveness import Clock
from apps.core import pulses
from apps.core.models import Pulse
from apps.core.prepared import Prepared

_pulse = Prepared(lambda: Pulse.objects.filter(process=pulses.WEB))


def listening_clock() -> Clock:
    """The web process stores its pulse along with the heartbeats, so this clock stops whenever it does."""
    period = timedelta(seconds=settings.HEARTBEAT_SECONDS)
    pulse = _pulse.first()
    return Clock(pulse.since, pulse.at, period) if pulse else Clock(timezone.now(), timezone.now(), period)
