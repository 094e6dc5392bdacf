from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from apps.core import pulses
from apps.core.models import Pulse


class Clock(NamedTuple):
    since: datetime
    now: datetime


def listening_clock() -> Clock:
    pulse = Pulse.objects.filter(process=pulses.WEB).first()
    return Clock(timezone.now() - timedelta(days=9), pulse.at if pulse else timezone.now())
