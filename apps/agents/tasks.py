from django.conf import settings
from django.db.models import Count, Min, Q

from apps.agents import failure_detector
from apps.agents.liveness import MISSED_HEARTBEATS, Liveness
from apps.agents.models import HOST_TOPIC, Agent, Contender
from apps.core import clocks, queues
from apps.core.jobs import SOON, job


@job(every=4, topics=[HOST_TOPIC], queue=queues.ANTI_ENTROPY)
def watch_agents() -> float | None:
    """Heartbeats move no topic. So it looks when the first agent could fall silent, and often while one is."""
    failure_detector.watch_agents()
    is_away = ~Q(liveness=Liveness.ALIVE)
    fleet = Agent.objects.own().aggregate(oldest=Min("heard_in_step"), away=Count("pk", filter=is_away))
    if fleet["away"] or Contender.objects.exists():
        return SOON * (1 + fleet["away"] // failure_detector.MANY)  # each look reads them all
    if fleet["oldest"] is None:
        return None
    left = fleet["oldest"] + MISSED_HEARTBEATS * settings.HEARTBEAT_SECONDS - clocks.listened()
    return max(left - SOON, SOON)  # the clock's reading may be a step old
